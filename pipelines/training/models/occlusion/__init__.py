"""Training the occlusion model, on real faces with synthetic objects in front of them."""
