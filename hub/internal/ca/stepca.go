package ca

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"go.step.sm/crypto/jose"

	"example.com/sluice/copywork"
)

const signPath = "/1.0/sign"

// StepCA is an operator's step-ca, in which the hub has a JWK provisioner.
type StepCA struct {
	url    string
	roots  []*x509.Certificate
	minter minter
	client *http.Client
}

// StepSettings says how to reach a step-ca. It holds the content of files, not their names.
type StepSettings struct {
	URL, Provisioner string
	// Roots is PEM. Key is the provisioner's private JWK, which Password may encrypt.
	Roots, Key, Password string
}

// NewStepCA checks the settings. It does not call the CA.
func NewStepCA(s StepSettings) (*StepCA, error) {
	roots, err := parseCertificates("root", s.Roots)
	if err != nil {
		return nil, err
	}
	key, err := jose.ParseKey(bytes.TrimSpace([]byte(s.Key)), jose.WithPassword([]byte(s.Password)))
	switch {
	case err != nil:
		return nil, invalid("key cannot be read, or password_file does not open it: %v", err)
	case !jose.IsAsymmetric(key) || key.IsPublic():
		return nil, invalid("key is not a private JWK")
	}
	step := &StepCA{url: s.URL, roots: roots, client: &http.Client{
		Timeout: 10 * time.Second,
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: poolOf(roots...)},
		},
		// A redirect would hand the token to someone else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	step.minter, err = newMinter(s.Provisioner, s.URL+signPath, key)
	return step, err
}

func (s *StepCA) sign(ctx context.Context, o order) ([]*x509.Certificate, error) {
	token, err := s.minter.mint(o)
	if err != nil {
		return nil, err
	}
	reply, err := s.post(ctx, signRequest{CSR: encode(requestBlock, o.csr.Raw), Token: token, NotAfter: o.ttl.String()})
	if err != nil {
		return nil, err
	}
	chain, err := parseCertificates("the reply of step-ca", reply.Chain...)
	if err == nil {
		err = s.checkOrder(o, chain)
	}
	if err != nil {
		return nil, copywork.Errorf(copywork.Internal, "the hub's step-ca did not sign what the hub asked for: %v", err).
			WithRemedy("Give the provisioner " + s.minter.provisioner + " the template that `sluice-hub ca template` prints.")
	}
	return chain, nil
}

type signRequest struct {
	CSR      string `json:"csr"`
	Token    string `json:"ott"`
	NotAfter string `json:"notAfter"`
}

type signReply struct {
	Chain   []string `json:"certChain"`
	Message string   `json:"message"`
}

func (s *StepCA) post(ctx context.Context, request signRequest) (reply signReply, err error) {
	const maxReply = 1 << 20
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+signPath, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := s.client.Do(req)
	if err != nil {
		return reply, unavailable(err.Error())
	}
	defer resp.Body.Close()
	err = json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&reply)
	switch {
	case resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests:
		return reply, unavailable(resp.Status + " " + reply.Message)
	case resp.StatusCode != http.StatusCreated:
		// The code is not unauthenticated, because a host would take that to be about its own identity.
		return reply, copywork.Errorf(copywork.Internal, "the hub's step-ca refuses to sign: %s %s", resp.Status,
			reply.Message).
			WithRemedy("See step-ca's log. Check [step_ca] in hub.toml, " +
				"and that the provisioner allows certificates that last " + request.NotAfter + ".")
	case err != nil:
		return reply, unavailable(err.Error())
	}
	return reply, nil
}

func unavailable(why string) error {
	return copywork.Errorf(copywork.Busy, "the hub's step-ca is not available: %s", why).
		WithRemedy("Check that it runs and that the hub can reach it, then try again.")
}

// checkOrder refuses a certificate that grants more than was ordered, which a misconfigured provisioner can sign. For
// example, step-ca's default template makes every certificate valid for a server too.
func (s *StepCA) checkOrder(o order, chain []*x509.Certificate) error {
	leaf, want := chain[0], []x509.ExtKeyUsage{extKeyUsages[o.usage]}
	switch {
	case !bytes.Equal(leaf.RawSubjectPublicKeyInfo, o.csr.RawSubjectPublicKeyInfo):
		return errors.New("the certificate is for another key")
	case leaf.IsCA || !slices.Equal(leaf.ExtKeyUsage, want) || len(leaf.UnknownExtKeyUsage) > 0:
		return errors.New("the certificate is not for " + string(o.usage) + " alone")
	case leaf.Subject.CommonName != o.subject || !slices.Equal(namesOf(leaf), slices.Sorted(slices.Values(o.sans))):
		return errors.New("the certificate has other names")
	}
	// Verify no earlier than the certificate's start, so that a step-ca whose clock is slightly ahead is not refused.
	_, err := leaf.Verify(
		x509.VerifyOptions{
			Roots:         poolOf(s.roots...),
			Intermediates: poolOf(chain[1:]...),
			KeyUsages:     want,
			CurrentTime:   latest(time.Now(), leaf.NotBefore),
		},
	)
	return err
}

func latest(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func namesOf(cert *x509.Certificate) []string {
	names := slices.Concat(cert.DNSNames, cert.EmailAddresses)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	slices.Sort(names)
	return names
}
