"""What training and scoring read: features, supervision, and the checks that the two belong together."""
