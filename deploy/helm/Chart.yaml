apiVersion: v2
name: sluice
description: Moves files into and out of pods, and runs commands in them
type: application
version: 1.0.0
# The pods use appArmorProfile and a preStop sleep.
kubeVersion: ">=1.30.0-0"
