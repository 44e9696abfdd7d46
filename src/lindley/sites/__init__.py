"""Maximum entropy sampling of sites."""
