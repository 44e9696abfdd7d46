"""What is known of the parameters, and the rules that integrate over it."""
