"""`ipuflow device-selftest`: whether a card does what the compiler, the runtime and the simulator assume."""
