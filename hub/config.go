package hub

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/transient"
)

// Config is hub.toml. A setting that is zero takes its default.
type Config struct {
	// StateDir holds the CA and, unless the hub is a replica, the store and the spool.
	StateDir string `toml:"-"`
	// Host is the name or address by which clients and hosts reach the hub.
	Host string `toml:"host"`
	// APIListen and LinkListen are ":7443" and ":7444". Port 0 picks a free one.
	APIListen  string `toml:"api_listen"`
	LinkListen string `toml:"link_listen"`
	// PublicURL and LinkAddress go into tickets and join tokens. Set them if clients and hosts cannot reach the hub
	// at Host and the listening ports.
	PublicURL   string `toml:"public_url"`
	LinkAddress string `toml:"link_address"`
	// TLSCert and TLSKey name PEM files for the API, in place of the hub's own CA.
	TLSCert     string   `toml:"tls_cert"`
	TLSKey      string   `toml:"tls_key"`
	CORSOrigins []string `toml:"cors_origins"`
	// TrustedProxies lists the addresses or networks of the proxies whose X-Forwarded-For header is believed.
	TrustedProxies []string `toml:"trusted_proxies"`
	// MaxKeyTTL is the longest life of a key that is made through the API. By default there is no limit.
	MaxKeyTTL Duration `toml:"max_key_ttl"`
	// OIDC has the rules by which an OIDC token is exchanged for a key. The first that matches applies.
	OIDC []OIDCRule `toml:"oidc"`
	// MetricsListen is where Prometheus metrics are served, over plain HTTP. By default they are not served.
	MetricsListen string `toml:"metrics_listen"`
	// AuditLog is the audit log's file, or "/dev/stdout". The default is audit.log in StateDir.
	AuditLog string `toml:"audit_log"`
	// Store and Spool make the hub one of several replicas. They are the URLs of a
	// PostgreSQL database and of a folder in a bucket: postgres://… and s3://BUCKET/PREFIX.
	Store string `toml:"store"`
	Spool string `toml:"spool"`
	// S3Endpoint is the URL of the bucket's server, by default Amazon's. Without S3Region, the server is asked for it.
	S3Endpoint string `toml:"s3_endpoint"`
	S3Region   string `toml:"s3_region"`
	// S3Role takes the bucket's credentials from the role of the pod, task or instance,
	// and not from the environment or the shared credentials file.
	S3Role bool `toml:"s3_role"`
	// Drain is how long a replica that is told to stop lets its requests continue. The default is 25 seconds.
	Drain Duration `toml:"drain"`
	// RelayAddress is the HOST:PORT at which the other replicas reach this one's link port. The default is the local
	// address at which each agent's connection has arrived.
	RelayAddress string `toml:"relay_address"`
	// CertificateTTL is how long the certificates that the hub signs are valid. The default is 24 hours.
	CertificateTTL Duration `toml:"certificate_ttl"`
	StepCA         StepCA   `toml:"step_ca"`
	Limits         Limits   `toml:"limits"`
}

// Limits is the [limits] table. The comment on each field gives its default.
type Limits struct {
	TicketTTL    Duration `toml:"ticket_ttl"`     // 5 minutes
	MaxTicketTTL Duration `toml:"max_ticket_ttl"` // 7 days
	WorkTimeout  Duration `toml:"work_timeout"`   // 24 hours
	NoProgress   Duration `toml:"no_progress"`    // 60 seconds
	Keep         Duration `toml:"keep"`           // 1 hour
	Receipts     Duration `toml:"receipts"`       // 24 hours, and no less
	MaxBlobBytes Size     `toml:"max_blob_bytes"` // 260 GiB: the largest copy and its tar headers
	QuotaBytes   Size     `toml:"quota_bytes"`    // 1 TiB
	EphemeralTTL Duration `toml:"ephemeral_ttl"`  // 30 minutes offline
	AuditBytes   Size     `toml:"audit_bytes"`    // 10 GiB or a quarter of its disk, with the rotated files
	BundleTTL    Duration `toml:"bundle_ttl"`     // 7 days
	MaxBundleTTL Duration `toml:"max_bundle_ttl"` // 90 days
	// MaxBundles is how many bundles each key may have: 10,000.
	MaxBundles int `toml:"max_bundles"`
	// MaxTickets bounds the unused upload tickets of one sandbox: 10,000.
	MaxTickets int `toml:"max_tickets"`
	// MaxTicketTransfers bounds the transfers that one ticket has at a time: 256.
	MaxTicketTransfers int `toml:"max_ticket_transfers"`
	// MaxLiveReceipts is how many receipts of live reads each key keeps: 100,000.
	MaxLiveReceipts int `toml:"max_live_receipts"`
	// AuditRetention is how long the store keeps an audit record: 90 days.
	AuditRetention Duration `toml:"audit_retention"`
	// MaxAuditRecords is how many records of changes each key keeps, and how many of reads and of refusals: a million
	// of each, or fewer if the disk of a single hub is small.
	MaxAuditRecords int `toml:"max_audit_records"`
	// MinFreeBytes is 256 MiB or a twentieth of the spool's filesystem if nil. Other filesystems keep that default.
	MinFreeBytes *Size `toml:"min_free_bytes"`
}

type (
	// Duration is a [time.Duration] that a config file writes as "5m".
	Duration = config.Duration
	// Size is a count of bytes that a config file may write as "10GiB".
	Size = config.Size
)

// The files of a state directory.
const (
	configFile = "hub.toml"
	clientFile = "client.toml"
	storeFile  = "hub.db"
	// migratedFile is the store of a single hub that has moved.
	migratedFile    = "hub.db.migrated"
	caDir           = "ca"
	spoolDir        = "spool"
	defaultAuditLog = "audit.log"
)

// LoadConfig reads the file at path, or if that is "" the one in stateDir.
func LoadConfig(stateDir, path string) (Config, error) {
	cfg := Config{StateDir: stateDir}
	if !exists(cfg.path(caDir)) || path == "" && !exists(cfg.path(configFile)) {
		if err := cfg.requireHub(); err != nil {
			return cfg, err
		}
	}
	path = cmp.Or(path, filepath.Join(stateDir, configFile))
	if err := config.Load(path, &cfg); err != nil {
		return cfg, err
	}
	files := []*string{
		&cfg.TLSCert,
		&cfg.TLSKey,
		&cfg.AuditLog,
		&cfg.StepCA.Root,
		&cfg.StepCA.Key,
		&cfg.StepCA.PasswordFile,
	}
	for i := range cfg.OIDC {
		files = append(files, &cfg.OIDC[i].CAFile, &cfg.OIDC[i].TokenFile)
	}
	for _, file := range files {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(path), *file)
		}
	}
	checked, err := cfg.prepare()
	if err == nil && cfg.TLSCert != "" {
		_, err = loadCertificate(checked.TLSCert, checked.TLSKey)
	}
	if err == nil {
		_, err = checked.reloadable()
		err = cmp.Or(err, checked.checkAuditLog())
	}
	return cfg, cmp.Or(err, cfg.checkStepCA(), cfg.requireHub())
}

// unreadable returns the error for a file that a setting names and that could not be read. The setting is not blamed
// for a failure that may pass.
func unreadable(key string, err error) error {
	if transient.Is(err) {
		return copywork.AsError(err).Within(key)
	}
	return config.Invalid(key, "%v", err)
}

// prepare fills in the defaults, and checks the result.
func (c Config) prepare() (_ Config, err error) {
	const day = Duration(24 * time.Hour)
	c.APIListen = cmp.Or(c.APIListen, ":7443")
	c.LinkListen = cmp.Or(c.LinkListen, ":7444")
	c.CertificateTTL = cmp.Or(c.CertificateTTL, day)
	c.PublicURL = strings.TrimRight(c.PublicURL, "/")
	l := &c.Limits
	l.MaxTicketTTL = cmp.Or(l.MaxTicketTTL, max(7*day, l.TicketTTL))
	l.TicketTTL = min(cmp.Or(l.TicketTTL, Duration(5*time.Minute)), l.MaxTicketTTL)
	l.MaxBundleTTL = cmp.Or(l.MaxBundleTTL, max(90*day, l.BundleTTL))
	l.BundleTTL = min(cmp.Or(l.BundleTTL, 7*day), l.MaxBundleTTL)
	l.MaxBundles = cmp.Or(l.MaxBundles, 10_000)
	l.WorkTimeout = cmp.Or(l.WorkTimeout, day)
	l.NoProgress = cmp.Or(l.NoProgress, Duration(time.Minute))
	l.Keep = cmp.Or(l.Keep, Duration(time.Hour))
	l.Receipts = cmp.Or(l.Receipts, day)
	l.MaxBlobBytes = cmp.Or(l.MaxBlobBytes, 260<<30)
	l.QuotaBytes = cmp.Or(l.QuotaBytes, 1<<40)
	l.AuditRetention = cmp.Or(l.AuditRetention, 90*day)
	l.MaxTickets = cmp.Or(l.MaxTickets, 10_000)
	l.MaxLiveReceipts = cmp.Or(l.MaxLiveReceipts, 100_000)
	l.MaxTicketTransfers = cmp.Or(l.MaxTicketTransfers, 256)
	if c.StateDir, err = filepath.Abs(c.StateDir); err != nil {
		return c, err
	}
	l.EphemeralTTL = cmp.Or(l.EphemeralTTL, Duration(30*time.Minute))
	c.AuditLog = cmp.Or(c.AuditLog, c.path(defaultAuditLog))
	c.Store = strings.TrimSpace(c.Store)
	c.Spool = strings.TrimSpace(c.Spool)
	c.S3Endpoint = strings.TrimSpace(c.S3Endpoint)
	if c.isReplica() {
		c.Drain = cmp.Or(c.Drain, defaultDrain)
	}
	c.CORSOrigins, err = cleanOrigins(c.CORSOrigins)
	return c, cmp.Or(c.checkSigns(), c.check(), c.checkEngines(), err)
}

// checkSigns refuses a time, size or count that is negative.
func (c Config) checkSigns() error {
	for prefix, table := range map[string]any{"": c, "limits.": c.Limits} {
		for field, value := range reflect.ValueOf(table).Fields() {
			if value.CanInt() && value.Int() < 0 {
				return config.Invalid(prefix+field.Tag.Get("toml"), "it cannot be negative")
			}
		}
	}
	return nil
}

func (c Config) check() error {
	public, err := url.Parse(c.PublicURL)
	switch {
	case net.ParseIP(c.Host) == nil && copywork.CheckLabel("host", c.Host) != nil:
		return config.Invalid("host", "%q is not a host name or IP address; give it without a scheme or port", c.Host)
	case c.PublicURL != "" && (err != nil || public.Scheme != "https" || public.Host == "" || public.RawQuery+public.Fragment != ""):
		return config.Invalid("public_url", "%q is not an https URL", c.PublicURL)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return config.Invalid("tls_cert and tls_key", "give both or neither")
	case time.Duration(c.Limits.Receipts) < store.IdempotencyWindow:
		return config.Invalid("limits.receipts", "it cannot be less than the %s for which an idempotency key holds",
			store.IdempotencyWindow)
	case c.Limits.AuditRetention < Duration(time.Hour):
		return config.Invalid("limits.audit_retention", `it cannot be less than an hour; write days as "30d"`)
	case c.LinkAddress != "" && !config.IsAddress(c.LinkAddress):
		return config.Invalid("link_address", "%q is not HOST:PORT, such as hub.example.com:7444", c.LinkAddress)
	case samePort(c.APIListen, c.LinkListen),
		samePort(c.MetricsListen, c.APIListen),
		samePort(c.MetricsListen, c.LinkListen):
		return config.Invalid("api_listen, link_listen and metrics_listen", "each needs a port of its own")
	case c.Limits.MaxTicketTransfers < 2:
		return config.Invalid("limits.max_ticket_transfers",
			"it cannot be less than 2, or a transfer could not resume while its old connection lingers")
	case c.Limits.AuditBytes != 0 && c.Limits.AuditBytes < minAuditBytes:
		return config.Invalid("limits.audit_bytes", "it cannot be less than 10MiB")
	case c.Limits.AuditBytes != 0 && c.AuditLog == auditToStdout:
		return config.Invalid("limits.audit_bytes", "it bounds the audit log's files, and audit_log is %s", auditToStdout)
	case c.CertificateTTL < Duration(3*time.Second):
		return config.Invalid("certificate_ttl", "it is too short to renew in")
	}
	return cmp.Or(
		checkAddress("api_listen", c.APIListen),
		checkAddress("link_listen", c.LinkListen),
		checkAddress("metrics_listen", cmp.Or(c.MetricsListen, ":0")),
	)
}

func samePort(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a)
	hostB, portB, _ := net.SplitHostPort(b)
	return portA == portB && portA != "" && portA != "0" && (hostA == hostB || hostA == "" || hostB == "")
}

func checkAddress(key, address string) error {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return config.Invalid(key, "%q is not HOST:PORT with a port up to 65535", address)
	}
	return nil
}

// cleanOrigins returns the origins in the form that a browser sends in its Origin header.
func cleanOrigins(origins []string) (clean []string, err error) {
	for _, origin := range origins {
		origin = strings.ToLower(strings.TrimRight(strings.TrimSpace(origin), "/"))
		u, err := url.Parse(origin)
		if origin != "*" && (err != nil || u.Host == "" || strings.Contains(u.Host, "*") || origin != u.Scheme+"://"+u.Host) {
			return nil, config.Invalid("cors_origins", `%q is not an origin such as "https://app.example.com", or "*"`, origin)
		}
		if origin != "*" {
			origin = strings.TrimSuffix(origin, map[string]string{"https": ":443", "http": ":80"}[u.Scheme])
		}
		clean = append(clean, origin)
	}
	return clean, nil
}

func (l Limits) forBroker() broker.Limits {
	return broker.Limits{
		TicketTTL:    time.Duration(l.TicketTTL),
		MaxTicketTTL: time.Duration(l.MaxTicketTTL),
		BundleTTL:    time.Duration(l.BundleTTL),
		MaxBundleTTL: time.Duration(l.MaxBundleTTL),
		WorkTimeout:  time.Duration(l.WorkTimeout),
		NoProgress:   time.Duration(l.NoProgress),
		LiveReceipts: l.MaxLiveReceipts,
		Keep:         time.Duration(l.Keep),
		Receipts:     time.Duration(l.Receipts),
		BlobBytes:    int64(l.MaxBlobBytes),
		EphemeralTTL: time.Duration(l.EphemeralTTL),
		Tickets:      l.MaxTickets,
		Bearers:      l.MaxTicketTransfers,
	}
}

func (c Config) path(name string) string { return filepath.Join(c.StateDir, name) }

// reachedAt returns Host with the port of a listening address.
func (c Config) reachedAt(listen string) string {
	_, port, _ := net.SplitHostPort(listen) // check has refused a malformed address.
	return net.JoinHostPort(c.Host, port)
}

func (c Config) apiURL() string { return cmp.Or(c.PublicURL, "https://"+c.reachedAt(c.APIListen)) }
