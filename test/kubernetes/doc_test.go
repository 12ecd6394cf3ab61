//go:build kubernetes

// Package kubernetes tests the source "cri" and the Helm chart on a real cluster of one node: an API server, a
// scheduler, a controller manager, a kubelet and containerd. It needs the build tag "kubernetes". TestMain moves the
// whole suite into namespaces of its own, so that nothing outlives it. Start with node_test.go.
package kubernetes

import (
	"testing"

	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) { rig.MainInNamespaces(m, "testdata/enter.sh") }
