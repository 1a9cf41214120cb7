"""Rolling metrics, drift alerts, and the views of them."""
