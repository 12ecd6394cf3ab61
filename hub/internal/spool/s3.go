package spool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/backoff"
)

// Location says where a bucket is.
type Location struct {
	// URL is s3://BUCKET/PREFIX.
	URL string
	// Endpoint is the server's URL, or "" for Amazon S3. If Region is "", the client asks the server for it.
	Endpoint, Region string
	// Role takes the credentials from the role of the pod, task or instance, and not from
	// the environment or the shared credentials file.
	Role bool
}

// SplitURL returns the bucket and the prefix, which has no slash at either end. Its
// error quotes nothing, since people put keys into URLs.
func SplitURL(address string) (bucket, prefix string, err error) {
	rest, ok := strings.CutPrefix(address, "s3://")
	bucket, prefix, _ = strings.Cut(rest, "/")
	prefix = strings.Trim(prefix, "/")
	switch {
	case strings.ContainsAny(rest, "@?#"):
		return "", "", errors.New("it takes no credentials or options; " +
			"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or s3_role")
	case !ok || s3utils.CheckValidBucketName(bucket) != nil || prefix != "" && !fs.ValidPath(prefix) || prefix == ".":
		return "", "", errors.New("it must be a URL such as s3://BUCKET/PREFIX")
	}
	return bucket, prefix, nil
}

// ParseEndpoint checks the URL of a server. Its error does not quote the URL, which may contain a key.
func ParseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(cmp.Or(strings.TrimRight(endpoint, "/"), "https://s3.amazonaws.com"))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.String() != u.Scheme+"://"+u.Host {
		return nil, errors.New("it must be a URL such as https://HOST:PORT, with no bucket, path or credentials")
	}
	return u, nil
}

// objects is a folder of a bucket. It needs a server only to put, get, list and delete. No object is ever written
// twice with different bytes, so no write has to be conditional.
type objects struct {
	client         minio.Core
	bucket, prefix string
	// lastFailure is the latest failure to put or get. Callers are not told its details, so it is kept for the log.
	lastFailure atomic.Pointer[error]
}

const (
	// requestTimeout bounds a request with its retries, so that a slow server is treated like one that is down.
	requestTimeout = 20 * time.Second
	maxAttempts    = 4
)

func connect(at Location, folder string) (*objects, error) {
	bucket, prefix, urlErr := SplitURL(at.URL)
	endpoint, endpointErr := ParseEndpoint(at.Endpoint)
	if err := cmp.Or(urlErr, endpointErr); err != nil {
		return nil, err
	}
	keys, err := findCredentials(at.Role)
	if err != nil {
		return nil, err
	}
	transport, err := minio.DefaultTransport(endpoint.Scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.MaxConnsPerHost = budget.SpoolDescriptors()
	transport.MaxIdleConnsPerHost = min(transport.MaxConnsPerHost, 256)
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Transport: transport, MaxRetries: maxAttempts,
		Region: cmp.Or(at.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, err
	}
	// Left alone, minio-go sends every request for Amazon to a dual-stack name, which a firewall may not allow.
	client.SetS3EnableDualstack(strings.Contains(endpoint.Host, "dualstack"))
	return &objects{
		client: minio.Core{Client: client},
		bucket: bucket,
		prefix: strings.TrimPrefix(prefix+"/"+folder+"/", "/"),
	}, nil
}

func findCredentials(role bool) (*credentials.Credentials, error) {
	if role {
		return credentials.New(&credentials.IAM{Client: &http.Client{Timeout: requestTimeout / 4}}), nil
	}
	keys := credentials.NewChainCredentials(
		[]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}},
	)
	if found, err := keys.GetWithContext(nil); err != nil || found.AccessKeyID == "" || found.SecretAccessKey == "" {
		return nil, copywork.Errorf(copywork.InvalidRequest, "the spool is on S3, and there are no credentials for it").
			WithRemedy("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SHARED_CREDENTIALS_FILE. " +
				"For the role of a pod, task or instance, set s3_role = true in hub.toml.")
	}
	return keys, nil
}

var errNoObject = errors.New("no such object")

// explainS3 tells a caller what kind of failure the bucket had, and keeps its address out of that. The error's own
// text has the details, for the log.
func explainS3(err error) error {
	if err == nil {
		return nil
	}
	kind := "the request failed"
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		kind = errno.Error()
	} else if status := minio.ToErrorResponse(err).StatusCode; status != 0 {
		kind = fmt.Sprint("the server answered with status ", status)
	} else if errors.Is(err, context.DeadlineExceeded) {
		kind = "the server did not answer in time"
	}
	told := copywork.Errorf(copywork.HubUnreachable, "the hub's spool is unavailable: %s", kind)
	return fmt.Errorf("%w: %s", told.WithRemedy("Try again shortly."), err.Error())
}

// note explains an error, and remembers it for the log unless the caller canceled the request.
func (o *objects) note(cause error) error {
	err := explainS3(cause)
	if err != nil && !errors.Is(cause, context.Canceled) {
		o.lastFailure.Store(&err)
	}
	return err
}

// takeFailure returns the latest failure since the last call, if any.
func (o *objects) takeFailure(context.Context) error {
	if err := o.lastFailure.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// put stores an object. It repeats a failed request itself, each time with a new reader. Given a reader that can seek,
// minio-go would rewind that one, while the failed request may still be reading from it.
func (o *objects) put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The segment has its CRC32C, so a signature over its bytes would only cost time.
	opts := minio.PutObjectOptions{DisableContentSha256: true}
	delays := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		unseekable := struct{ io.Reader }{bytes.NewReader(data)}
		_, err := o.client.PutObject(ctx, o.bucket, o.prefix+name, unseekable, int64(len(data)), "", "", opts)
		if err == nil || isFinal(err) || attempt == maxAttempts || delays.Wait(ctx) != nil {
			return o.note(err)
		}
	}
}

// isFinal reports whether the server would refuse the same request again, for example because the key is wrong. Status
// 400 is not final, because Amazon also gives it to a request that has timed out or whose token has expired.
func isFinal(err error) bool {
	switch minio.ToErrorResponse(err).StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return true
	default:
		return false
	}
}

// get hands an object of the given length to read. With a part, it hands over only those bytes.
// It returns errNoObject or errDamaged only if it is certain that the object is missing or has another length.
func (o *objects) get(ctx context.Context, name string, length int64, part *span, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var opts minio.GetObjectOptions
	want := length
	if part != nil {
		want = int64(part.to - part.from)
		if err := opts.SetRange(int64(part.from), int64(part.to-1)); err != nil {
			return err
		}
	}
	body, info, _, err := o.client.GetObject(ctx, o.bucket, o.prefix+name, opts)
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return o.confirmLoss(ctx, name, length, err)
	}
	if err != nil {
		return o.note(err)
	}
	defer body.Close()
	if info.Size >= 0 && info.Size != want {
		return o.confirmLoss(ctx, name, length, fmt.Errorf("%d bytes came in place of %d", info.Size, want))
	}
	if err = read(body); errors.Is(err, errDamaged) {
		return err
	}
	return o.note(err)
}

// confirmLoss asks a listing whether an object is missing or has the wrong length, as a GET has suggested. During an
// outage, a proxy in front of the server may answer any GET with a 404 or with a page of its own.
func (o *objects) confirmLoss(ctx context.Context, name string, length int64, suggestion error) error {
	for entry := range o.client.ListObjectsIter(ctx, o.bucket, minio.ListObjectsOptions{Prefix: o.prefix + name}) {
		switch {
		case entry.Err != nil:
			return o.note(entry.Err)
		case entry.Key != o.prefix+name:
		case entry.Size != length:
			return errDamaged
		default:
			return o.note(suggestion)
		}
	}
	if ctx.Err() != nil { // the client ends a listing in silence when ctx does
		return o.note(ctx.Err())
	}
	return errNoObject
}

// pageOfKeys is the most that S3 lists, or deletes, in one request.
const pageOfKeys = 1000

// list yields pages of the names in a folder. The name of a subfolder ends in a slash.
func (o *objects) list(ctx context.Context, folder string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var page []string
		for entry := range o.client.ListObjectsIter(ctx, o.bucket,
			minio.ListObjectsOptions{Prefix: o.prefix + folder, MaxKeys: pageOfKeys}) {
			if entry.Err != nil {
				yield(nil, explainS3(entry.Err))
				return
			}
			page = append(page, strings.TrimPrefix(entry.Key, o.prefix))
			if len(page) == pageOfKeys {
				if !yield(page, nil) {
					return
				}
				page = nil
			}
		}
		yield(page, explainS3(ctx.Err())) // the client ends a listing in silence when ctx does
	}
}

// removeFolder deletes the objects in a folder, whose name has no slash.
func (o *objects) removeFolder(ctx context.Context, folder string) error {
	for page, err := range o.list(ctx, folder+"/") {
		if err != nil {
			return err
		}
		if err := o.remove(ctx, page); err != nil {
			return err
		}
	}
	return nil
}

func (o *objects) remove(ctx context.Context, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	results, err := o.client.RemoveObjectsWithIter(ctx, o.bucket, func(yield func(minio.ObjectInfo) bool) {
		for _, name := range names {
			if !yield(minio.ObjectInfo{Key: o.prefix + name}) {
				return
			}
		}
	}, minio.RemoveObjectsOptions{})
	if err != nil {
		return explainS3(err)
	}
	for result := range results {
		err = cmp.Or(err, result.Err)
	}
	return explainS3(err)
}
