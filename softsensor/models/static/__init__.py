"""The scikit-learn estimators, which map one row to one estimate. The sensor does not use them."""
