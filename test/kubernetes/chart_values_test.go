//go:build kubernetes

package kubernetes

import (
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestTheChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	helm := testkit.NeedProgram(t, filepath.Join(programsDir(), "helm"))
	const replica = "hub.postgres.secret=database,hub.s3.url=s3://spool,"
	const alone = "hub.enabled=false,agent.tokenSecret=join,"
	for values, message := range map[string]string{
		"image.tag=":                            "image.tag is required",
		"hub.replica=2":                         "'replica' not allowed",
		"agent.mounts={inputs}":                 "/agent/mounts/0",
		"agent.socket=/containerd.sock":         "/agent/socket",
		"hub.s3.endpoint=https://me:secret@s3":  "/hub/s3/endpoint",
		"agent.execAnyUser=true":                "needs agent.exec",
		"agent.tokenSecret=join":                "needs hub.enabled=false",
		"hub.enabled=false":                     "agent.tokenSecret must name",
		"hub.enabled=false,agent.enabled=false": "nothing to install",
		"hub.replicas=2":                        "need hub.postgres.secret",
		"hub.postgres.secret=database":          "needs hub.s3.url",
		"hub.tlsSecret=tls":                     "needs hub.publicURL",
		"hub.createSecrets=false,hub.pool=west": "needs hub.createSecrets",

		alone + "hub.serviceAccountToken=true":               "need hub.enabled",
		alone + "hub.pool=west":                              "needs hub.enabled",
		replica + "hub.replicas=2":                           "either hub.s3.secret or",
		replica + "hub.s3.secret=s3,hub.auditToStdout=false": "needs a single hub",
		replica + "hub.s3.secret=s3,hub.volume.size=1Ti":     "is for a single hub",
	} {
		result := rig.Run(t, rig.Command(helm, nil, "template", "sluice", filepath.Join(rig.ModuleDir(), "deploy/helm"),
			"--set", "image.tag=1.4.0", "--set", values))
		rig.Equal(t, "the exit code for "+values, result.Exit, 1)
		rig.Contains(t, result.Stderr, message)
	}
}
