package httpapi

import (
	"errors"
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

// These routes make, place and fetch a bundle in one request each. POST /v1/work does the same step by step.

// bundleRequest reads the parameters that say how a new bundle is kept.
func (c *call) bundleRequest() *wire.BundleRequest {
	name := c.label(paramName)
	ttl := c.duration(paramTTL, 0)
	if ttl == 0 && c.query.Has(paramTTL) {
		c.reject(invalid("the parameter ttl cannot be zero"))
	}
	return &wire.BundleRequest{Name: name, TTL: config.Duration(ttl), Temporary: c.flag(paramTemporary)}
}

func (a *API) uploadBundle(c *call, _ uploadBundleRoute) error {
	req := copywork.Request{Kind: copywork.KindBundle, Shape: copywork.Shape{Format: copywork.FormatTar}}
	if c.query.Has(paramFilename) {
		req.Shape = c.fileShape()
		req.Placement.Name = param(c, paramFilename, copywork.Name{}, "one name, without a slash", parseFilename)
	} else if c.query.Has(paramMode) || c.query.Has(paramMtime) {
		return invalid("mode and mtime apply to a bundle of one file, which needs a filename")
	}
	return a.submitBody(c, broker.Submission{Request: req, Bundle: c.bundleRequest()}, a.answerWithBundle)
}

func parseFilename(text string) (copywork.Name, error) {
	if text == "" {
		return copywork.Name{}, errors.New("the name is empty")
	}
	return copywork.ParseName(text)
}

func (a *API) bundleFromSandbox(c *call, _ bundleFromSandboxRoute) error {
	req := copywork.Request{Kind: copywork.KindOut, Selection: c.selection()}
	req.Path, req.Selection.Directory = c.path(paramPath)
	req.Selection.Measure = true // An agent can then tell beforehand whether the bundle fits its cache.
	if !c.flag(paramUncompressed) {
		req.Selection.Compress = copywork.CompressAuto
	}
	return a.run(c, broker.Submission{Request: req, Bundle: c.bundleRequest()}, func(w work.Work) error {
		return a.answerWithBundle(c, w, c.idempotency() != "")
	})
}

// answerWithBundle waits for a work that makes a bundle, and describes that bundle.
func (a *API) answerWithBundle(c *call, w work.Work, resumable bool) error {
	ended, err := a.Broker.Await(c.ctx, w.ID, nil)
	if err != nil {
		return a.callerLeft(c, w, resumable, err)
	}
	if err := failureOf(ended); err != nil {
		return err
	}
	made, err := a.Broker.Bundle(c.ctx, c.key, w.ID)
	if err != nil {
		return err
	}
	return reply(c, http.StatusCreated, made.DescribeBundle())
}

func (a *API) placeBundle(c *call, _ placeBundleRoute) error {
	s := broker.Submission{Request: copywork.Request{Kind: copywork.KindIn}}
	s.Request.Path, s.Request.Placement = c.placement()
	if err := a.Broker.UseBundle(c.ctx, c.key, &s, c.r.PathValue(paramBundle)); err != nil {
		return err
	}
	return a.run(c, s, func(w work.Work) error { return a.answerWithReceipt(c, w, c.idempotency() != "") })
}

func (a *API) listBundles(c *call, _ listBundlesRoute) error {
	return servePage(
		c,
		func(b wire.Bundle) string { return b.ID },
		func(cursor string, limit int) ([]wire.Bundle, error) {
			return a.Broker.Bundles(c.ctx, c.key, cursor, limit)
		},
	)
}

// withBundle finds the bundle in the URL, if the key may use it.
func (a *API) withBundle(c *call, serve func(work.Work) error) error {
	w, err := a.Broker.Bundle(c.ctx, c.key, c.r.PathValue(paramBundle))
	if err != nil {
		return err
	}
	c.w.Header().Set(wire.HeaderWork, w.ID)
	return serve(w)
}

func (a *API) showBundle(c *call, _ showBundleRoute) error {
	return a.withBundle(c, func(w work.Work) error { return reply(c, http.StatusOK, w.DescribeBundle()) })
}

func (a *API) downloadBundle(c *call, _ downloadBundleRoute) error {
	return a.withBundle(c, func(w work.Work) error {
		defer a.Broker.Attend(w.ID)() // The bundle does not expire during the download.
		a.auditFetch(c, w)
		return a.download(c, w, true)
	})
}

func (a *API) removeBundle(c *call, _ removeBundleRoute) error {
	return a.withBundle(c, func(w work.Work) error {
		if err := a.Broker.Release(c.ctx, w.ID); err != nil {
			return err
		}
		return reply(c, http.StatusOK, w.DescribeBundle())
	})
}
