package client

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// Bundle describes a file or a tree that the hub keeps, so that it can be placed in many sandboxes.
type Bundle = wire.Bundle

// BundleOptions adjusts the creation of a bundle.
type BundleOptions struct {
	// Name can be used in place of the bundle's id. A key has at most one bundle of each name.
	Name string
	// TTL is how long the hub keeps the bundle. The default is the hub's bundle_ttl.
	TTL time.Duration

	// The other fields mean what they do in [Options]. Only a source in a sandbox takes FollowLinks.
	Include, Exclude      []string
	AllowEmpty, GitIgnore bool
	Strict, FollowLinks   bool
	Compress              copywork.Compression
	ID                    string
	Progress              func(done, total int64)
}

func (o BundleOptions) request() *wire.BundleRequest {
	return &wire.BundleRequest{Name: o.Name, TTL: Duration(o.TTL)}
}

var errLocalLinks = copywork.Errorf(copywork.InvalidRequest, "links can be followed only in a sandbox").
	WithRemedy("Leave the option out. A local source may itself be a link, and the links inside it are bundled as links.")

// forCopy returns the options with which the source is read.
func (o BundleOptions) forCopy() Options {
	return Options{
		Include:     o.Include,
		Exclude:     o.Exclude,
		AllowEmpty:  o.AllowEmpty,
		GitIgnore:   o.GitIgnore,
		Strict:      o.Strict,
		FollowLinks: o.FollowLinks,
		Compress:    o.Compress,
		ID:          o.ID,
		Progress:    o.Progress,
	}
}

// CreateBundle uploads a local file, or the contents of a local directory, as a bundle. The receipt's ID is the
// bundle's id.
func (c *Client) CreateBundle(ctx context.Context, src string, bundle BundleOptions) (copywork.Receipt, error) {
	if bundle.FollowLinks {
		return copywork.Receipt{}, errLocalLinks
	}
	opts := bundle.forCopy()
	sel, err := opts.selection()
	if err != nil {
		return copywork.Receipt{}, err
	}
	sel.Measure = true // An agent can then tell beforehand whether the bundle fits its cache.
	sources, err := c.openSources([]string{src})
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer sources.close()
	req := copywork.Request{Kind: copywork.KindBundle}
	item := &sources.items[0]
	if isFile := !item.Path.IsRoot(); isFile {
		req.Placement.Name = item.Name
	}
	item.Name = copywork.Name{}
	submission := wire.Submission{Request: req, Bundle: bundle.request(), Source: opts.sourceDigest(src)}
	u := c.uploadSources(submission, sel, sources, opts)
	r, err := u.run(ctx)
	if err == nil {
		// The hub never looks inside a bundle, so only the sender can count what it has.
		r.Files = u.tally.Files
		r.Bytes = u.tally.Bytes
	}
	return r, err
}

// CreateBundleFromArchive is CreateBundle for the tar in r, which may be gzip or zstd. It treats r as WriteFile does.
// Nothing reads the tar until the bundle is placed or fetched, so the options that choose or judge entries are refused.
func (c *Client) CreateBundleFromArchive(
	ctx context.Context,
	r io.Reader,
	bundle BundleOptions,
) (copywork.Receipt, error) {
	if bundle.FollowLinks {
		return copywork.Receipt{}, errLocalLinks
	}
	if len(bundle.Include)+len(bundle.Exclude) > 0 || bundle.GitIgnore || bundle.Strict {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest,
			"a tar is bundled as it is, so patterns, git's rules and strictness do not apply to it").
			WithRemedy("Leave the entries out when you make the tar.")
	}
	submission := wire.Submission{Request: copywork.Request{Kind: copywork.KindBundle}, Bundle: bundle.request()}
	return c.uploadStream(submission, r, copywork.Shape{Format: copywork.FormatTar}, bundle.forCopy()).run(ctx)
}

// CreateBundleFromSandbox is CreateBundle for a file or directory in a sandbox. The bytes go from the sandbox's host to
// the hub, and do not pass through the client.
func (c *Client) CreateBundleFromSandbox(
	ctx context.Context,
	src Remote,
	bundle BundleOptions,
) (copywork.Receipt, error) {
	opts := bundle.forCopy()
	req, _, err := requestOut(src, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	req.Selection.Measure = true
	return c.submitAndWait(ctx, wire.Submission{Sandbox: src.Sandbox, Request: req, Bundle: bundle.request()}, opts)
}

// Bundle describes the bundle that has this id or name.
func (c *Client) Bundle(ctx context.Context, bundle string) (Bundle, error) {
	return c.onBundle(ctx, http.MethodGet, bundle)
}

// RemoveBundle removes a bundle, and returns what it was. Copies of it that are under way or staged still take effect.
func (c *Client) RemoveBundle(ctx context.Context, bundle string) (Bundle, error) {
	return c.onBundle(ctx, http.MethodDelete, bundle)
}

func (c *Client) onBundle(ctx context.Context, method, bundle string) (Bundle, error) {
	if err := copywork.CheckLabel("bundle id or name", bundle); err != nil {
		return Bundle{}, err
	}
	return call[Bundle](ctx, c, request{method: method, path: "/v1/bundles/" + url.PathEscape(bundle)})
}

// Bundles yields the bundles that the key may see, newest first.
func (c *Client) Bundles(ctx context.Context) iter.Seq2[Bundle, error] {
	return pages[Bundle](ctx, c, "/v1/bundles")
}

// FetchBundleOptions adjusts FetchBundle. Its fields mean what they do in [Options].
type FetchBundleOptions struct {
	Replace, Strict      bool
	NoFsync, UnsafeLinks bool
	Owner                *copywork.Owner
	Progress             func(done, total int64)
}

// FetchBundle copies a bundle to the local disk. A tree's contents go into the directory dst. A file takes the name
// dst, or goes inside dst if that is a directory.
func (c *Client) FetchBundle(
	ctx context.Context,
	bundle, dst string,
	fetch FetchBundleOptions,
) (copywork.Receipt, error) {
	opts := Options{
		Replace:     fetch.Replace,
		Strict:      fetch.Strict,
		NoFsync:     fetch.NoFsync,
		UnsafeLinks: fetch.UnsafeLinks,
		Owner:       fetch.Owner,
		Progress:    fetch.Progress,
	}
	b, err := c.Bundle(ctx, bundle)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return c.copyToDisk(ctx, dst, b.Filename, opts, func(to consumer) (copywork.Receipt, error) {
		return c.readBundle(ctx, b, to)
	})
}

// FetchBundleTo writes a bundle to w: a file's bytes, or a tar of a directory's contents.
func (c *Client) FetchBundleTo(ctx context.Context, bundle string, w io.Writer) (copywork.Receipt, error) {
	b, err := c.Bundle(ctx, bundle)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return c.readBundle(ctx, b, writeTo(w, Options{}))
}

func (c *Client) readBundle(ctx context.Context, b Bundle, to consumer) (copywork.Receipt, error) {
	made := copywork.Receipt{
		ID:        b.ID,
		Kind:      copywork.KindBundle,
		State:     copywork.StateDone,
		SHA256:    b.SHA256,
		CreatedAt: b.CreatedAt,
	}
	r, _, err := c.fetch(ctx, made, to)
	r.End(err)
	return r, r.Err()
}
