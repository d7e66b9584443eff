"""Every joint move listed, and linear systems over them solved by sparse elimination."""
