mod containers;
mod deploying;
mod listing;
mod models;
mod mutating;
mod operations;
mod world;
