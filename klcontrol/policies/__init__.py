"""What a policy is, how it is rolled out, and adapters for users' own."""
