"""Small linear algebra, special functions, quadrature and statuses. It imports nothing above."""
