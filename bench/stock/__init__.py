"""The part of `./dev bench verdicts` that runs stock models of diffusers and transformers."""
