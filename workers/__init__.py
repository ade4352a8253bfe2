"""The evaluator, gate and repair workers, and the runtime that they share."""
