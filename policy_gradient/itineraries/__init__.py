"""Centralized control of any number of agents, who draw their itineraries in turn.

A *stop* is a state and time at which a shared reward looks at an agent, and an *itinerary* lists
the stops that the agent makes. A *leg* leads from one stop to the next, or to the horizon. Given
the itineraries, p* lets the agents walk their legs independently. So only the choice of legs needs
to be coordinated:

    p(τ) = Π_i p(τ_i | τ_<i),    p(τ_i | τ_<i) ∝ q(τ_i) exp(own + shared + outlook).

*Own* is what agent i earns alone, and *shared* what it adds to the rewards of the agents before it.
Both are in nats, as estimated from rollouts. The *outlook* is a learned sum over its stops, and
stands for what the agents after it will make of them. Each factor is normalised by one backward
pass over the agent's legs, so log p is exact.
"""
