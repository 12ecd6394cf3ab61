package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
)

const (
	noticeableSkew = 30 * time.Second
	// harmfulSkew is the time by which a new certificate is backdated.
	harmfulSkew = 5 * time.Minute
)

// hubProbe is the result of calling the hub. The checks of the certificate, the hub and the clock share one probe.
type hubProbe struct {
	// credentialsErr says that the host has neither an identity nor a join token that can be read.
	// The hub was then not called.
	credentialsErr error
	// identity is nil if the host has not enrolled.
	identity *enroll.Identity
	address  string
	// connectErr is why the hub could not be asked for the time.
	connectErr error
	// identityErr is the hub's refusal of the host's certificate.
	identityErr error
	// skew is how far this host's clock is ahead of the hub's, if skewKnown is set.
	skew      time.Duration
	skewKnown bool
}

// probeHub asks the hub for the time, and then checks that the hub accepts the host's certificate.
func (d *doctor) probeHub(ctx context.Context) hubProbe {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout/2)
	defer cancel()
	identity, token, err := d.Credentials()
	if err != nil {
		return hubProbe{credentialsErr: ExplainPermission(err)}
	}
	if identity == nil {
		parsed, _ := link.ParseJoinToken(token) // Credentials has checked the token
		p := hubProbe{address: cmp.Or(d.HubAddress, parsed.Address)}
		p.connectErr = p.askTime(ctx, func(chain []*x509.Certificate) bool {
			root := chain[len(chain)-1]
			roots := x509.NewCertPool()
			roots.AddCert(root)
			return link.Fingerprint(root) == parsed.Fingerprint && chainsTo(chain, roots)
		})
		return p
	}
	p := hubProbe{identity: identity, address: cmp.Or(d.HubAddress, identity.Address)}
	p.connectErr = p.askTime(ctx, func(chain []*x509.Certificate) bool {
		return chainsTo(chain, identity.TLS().RootCAs)
	})
	if p.connectErr == nil && p.skew.Abs() <= harmfulSkew {
		_, p.identityErr = greet(ctx, p.address, identity.TLS())
	}
	return p
}

// chainsTo verifies a hub's chain without this host's clock: as of the moment when its newest certificate began.
func chainsTo(chain []*x509.Certificate, roots *x509.CertPool) bool {
	newest := slices.MaxFunc(chain, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })
	options := x509.VerifyOptions{
		DNSName:       link.ServerName,
		Roots:         roots,
		Intermediates: x509.NewCertPool(),
		CurrentTime:   newest.NotBefore,
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}

// askTime measures the skew. It must work however wrong this host's clock is, so it accepts a hub's certificate that
// has expired. In return, it presents no credential on that connection.
func (p *hubProbe) askTime(ctx context.Context, trusted func([]*x509.Certificate) bool) error {
	wrongCA := copywork.Errorf(copywork.Unauthenticated, "the server there has no certificate from this host's CA").
		WithRemedy("Check that this is the link address of the right hub, and that no proxy in between terminates TLS.")
	var refused atomic.Bool // gRPC passes on the error of VerifyConnection only as text
	hello, err := greet(ctx, p.address, &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         link.ServerName,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the chain
		VerifyConnection: func(state tls.ConnectionState) error {
			if trusted(state.PeerCertificates) {
				return nil
			}
			refused.Store(true)
			return wrongCA
		},
	})
	if refused.Load() {
		return wrongCA
	}
	if !hello.Time.IsZero() {
		p.skew = time.Since(hello.Time)
		p.skewKnown = true
	}
	return err
}

// greet reaches the hub as the agent does, through the same proxy. It sends a greeting because a second control
// stream would disturb the link of a running agent.
func greet(ctx context.Context, address string, config *tls.Config) (link.Greeting, error) {
	conn, err := link.Dial(address, config)
	if err != nil {
		return link.Greeting{}, err
	}
	defer conn.Close()
	hello, err := link.Greet(ctx, conn)
	if errors.Is(err, copywork.InvalidRequest) { // the hub answered, but is too old to know greetings
		err = nil
	}
	return hello, err
}

func (d *doctor) checkCertificate(_ context.Context, f *findings) {
	p := d.probe()
	if p.credentialsErr != nil {
		f.add(fail, p.credentialsErr, "Check the state directory.")
		return
	}
	if p.identity == nil {
		f.add(warn, copywork.Errorf(copywork.Unauthenticated, "this host has not enrolled yet"),
			"Start the agent, which enrolls with the token in token_file.")
		return
	}
	const remedy = "A running agent renews it, even after it has expired. If it does not, see its log."
	cert := p.identity.Certificate()
	left := time.Until(cert.NotAfter)
	until := cert.NotAfter.Format(time.RFC3339)
	switch {
	case left < 0:
		f.add(fail, copywork.Errorf(copywork.Expired, "by this host's clock, the certificate expired at %s", until), remedy)
	case p.identityErr != nil:
		f.add(fail, copywork.AsError(p.identityErr).Within("the hub does not accept the certificate"),
			"See `sluice provider show "+p.identity.Provider+"`.")
	case left < cert.NotAfter.Sub(cert.NotBefore)/5:
		f.add(warn, copywork.Errorf(copywork.Expired,
			"the certificate is overdue for renewal, and expires at %s", until), remedy)
	default:
		f.ok("this host is %s until %s", p.identity.Provider, until)
	}
}

func (d *doctor) checkHub(_ context.Context, f *findings) {
	p := d.probe()
	if p.credentialsErr != nil {
		return // without credentials, the hub's address is not known
	}
	route := p.address
	if proxy := link.Proxy(p.address); proxy != nil {
		route += " through the proxy " + proxy.Host
	}
	if p.connectErr == nil {
		f.ok("the hub answers at %s", route)
		return
	}
	problem := copywork.AsError(p.connectErr).Within(route)
	if d.Process.Online {
		const remedy = "The running agent is online, so it may use a proxy that this shell does not.  " +
			"See HTTPS_PROXY in /etc/sluice/agent.env."
		f.add(warn, problem.WithRemedy(remedy), "")
		return
	}
	f.add(fail, problem, "Check the hub's address.")
}

func (d *doctor) checkClock(_ context.Context, f *findings) {
	const remedy = "Set the clock here or on the hub, and keep it set: `timedatectl set-ntp true`."
	p := d.probe()
	direction := "ahead of"
	if p.skew < 0 {
		direction = "behind"
	}
	problem := copywork.Errorf(copywork.InvalidRequest,
		"this host's clock is %s %s the hub's", p.skew.Abs().Round(time.Second), direction)
	switch {
	case !p.skewKnown:
		f.add(warn, copywork.Errorf(copywork.HubUnreachable, "the clock could not be compared with the hub's"),
			"Make the hub reachable first, or upgrade it.")
	case p.skew.Abs() > harmfulSkew:
		f.add(fail, problem, remedy)
	case p.skew.Abs() > noticeableSkew:
		f.add(warn, problem, remedy)
	default:
		f.ok("the clock is within %s of the hub's", noticeableSkew)
	}
}
