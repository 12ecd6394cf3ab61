//go:build kubernetes

package kubernetes

import (
	"strings"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const teamValues = `
hub:
  serviceAccountToken: true
  settings: |
    trusted_proxies = ["10.0.0.0/8"]
    max_key_ttl = "1d"

    [[oidc]]
    issuer = "https://` + apiServerAddress + `"
    audience = "sluice"
    subject = "system:serviceaccount:` + namespace + `:*"
    ca_file = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    token_file = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    allow = ["read"]
    paths = ["/outputs"]
`

// openToTeams rotates the admin key, and upgrades the release to teamValues. The new hub therefore bootstraps from a
// Secret that has the old key.
func openToTeams(r release, p *pod) {
	t := r.t
	admin := rig.Decode[client.Key](t, r.sh("sluice whoami --json"))
	asAdmin := "SLUICE_KEY=" + r.sh("sluice key rotate --grace 0 "+admin.ID) + " "
	testkit.WriteFile(t, r.dir+"/teams.yaml", teamValues)
	r.sh(`helm upgrade sluice deploy/helm --namespace sluice --reuse-values --values teams.yaml
		kubectl rollout status --namespace sluice deployment/sluice-hub`)
	r.try("sluice whoami").Fails(1, copywork.Unauthenticated)
	r.try(asAdmin+"sluice key create --allow read --ttl 2d").Fails(1, copywork.LimitExceeded, "max_key_ttl")
	rig.Equal(t, "whether the agent has a token too", rig.Exists(r.process("agent")+"/root/var/run/secrets"), false)

	key := r.sh("kubectl create token default --audience sluice | sluice login --token-file -")
	r.sh("SLUICE_KEY=" + key + " sluice ls " + p.at("/outputs"))
	r.try("SLUICE_KEY="+key+" sluice ls "+p.at("/inputs")).Fails(1, copywork.Forbidden)

	// The test's connections reach the pod from the node, which stands for the proxy.
	const caller = "192.0.2.7"
	testkit.WriteFile(t, r.dir+"/root.pem", r.secret("sluice-ca", "root.pem"))
	r.sh("curl --silent --cacert root.pem --header 'X-Forwarded-For: " + caller + "' --oauth2-bearer " + key + " " +
		r.url + "/v1/keys")
	testkit.Eventually(t, "the refusal has the caller's address", func() bool {
		return strings.Contains(r.sh(asAdmin+"sluice audit --event refused"), caller)
	})
}
