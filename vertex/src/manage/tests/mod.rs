mod containers;
mod deploying;
mod jobs;
mod listing;
mod models;
mod mutating;
mod operations;
mod world;
