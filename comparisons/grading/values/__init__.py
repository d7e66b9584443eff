"""What a policy earns from given states on."""
