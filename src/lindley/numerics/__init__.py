"""Integration rules, the pair kernel and small linear algebra."""
