//! Least squares that learns as it goes and forgets.

use serde::{Deserialize, Serialize};

const INPUTS: usize = 12;
pub type Inputs = [f64; INPUTS];

/// Evidence that every weight is 0. Samples overlap, so this is about half an hour's worth.
const RIDGE: f64 = 400.0;
/// More of it, as a share of each input's own evidence, since the inputs resemble each other.
const RIDGE_SHARE: f64 = 0.01;
/// Sweeps of the solver for each refit. It starts from the last answer, so few are needed.
const SWEEPS: usize = 4;

/// With no evidence it predicts 0, so it suits learning the correction to a guess.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Regression {
    products: [Inputs; INPUTS],
    targets: Inputs,
    weights: Inputs,
}

impl Regression {
    pub fn predict(&self, inputs: &Inputs) -> f64 {
        dot(&self.weights, inputs)
    }

    /// `precision` is one over the variance of the sample's error.
    pub fn add(&mut self, inputs: &Inputs, target: f64, precision: f64) {
        for ((row, sum), input) in self.products.iter_mut().zip(&mut self.targets).zip(inputs) {
            *sum += precision * input * target;
            for (product, other) in row.iter_mut().zip(inputs) {
                *product += precision * input * other;
            }
        }
    }

    /// Moves the weights towards the ridge solution (Gauss-Seidel), then keeps a share of the evidence.
    pub fn refit(&mut self, keep: f64) {
        for _ in 0..SWEEPS {
            for (i, row) in self.products.iter().enumerate() {
                let others = dot(row, &self.weights) - row[i] * self.weights[i];
                self.weights[i] =
                    (self.targets[i] - others) / (row[i] * (1.0 + RIDGE_SHARE) + RIDGE);
            }
        }
        self.products.iter_mut().flatten().chain(&mut self.targets).for_each(|sum| *sum *= keep);
    }
}

fn dot(a: &Inputs, b: &Inputs) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
