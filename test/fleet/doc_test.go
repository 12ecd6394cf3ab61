// Package fleet tests how the hub manages providers: enrollment, certificates and the CA, draining, revocation and
// removal. BenchmarkFleet measures a single hub and three replicas under thousands of providers.
// Start with providers_test.go.
package fleet
