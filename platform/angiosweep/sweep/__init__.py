"""Running studies with Ray and Optuna."""
