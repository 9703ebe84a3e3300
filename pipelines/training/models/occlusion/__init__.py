"""Training the occlusion model, on real faces with drawn objects in front of them."""
