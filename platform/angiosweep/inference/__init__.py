"""Using a trained model: masks for new images, and bundles to hand on."""
