mod planted_bugs;
mod random_faults;
mod scenarios;
