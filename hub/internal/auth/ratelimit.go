package auth

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// RateLimited is the error for a request that came too soon after others. Nothing has been done for it.
type RateLimited struct {
	Cause *copywork.Error
	// RetryAfter is how long it takes until the limit allows another request.
	RetryAfter time.Duration
}

func (e *RateLimited) Error() string { return e.Cause.Error() }
func (e *RateLimited) Unwrap() error { return e.Cause }

// Throttle counts a request against its key's rate limit, if it has one. The error is a [*RateLimited].
func (k *Keys) Throttle(ctx context.Context, key Key) error {
	return k.throttle(ctx, key, key.Account())
}

// ThrottleStep is Throttle for a step of an upload that comes just before or just after the request with the bytes.
// Each such step has a token bucket of its own. A client may repeat all the steps when one is refused. At a low limit,
// the first would then take every token, and the upload would never end.
func (k *Keys) ThrottleStep(ctx context.Context, key Key, step string) error {
	return k.throttle(ctx, key, "the "+step+" of "+key.Account())
}

func (k *Keys) throttle(ctx context.Context, key Key, account string) error {
	// One copy takes a handful of requests, which even a low limit must let through together.
	const leastBurst = 10
	if key.RateLimit == 0 {
		return nil
	}
	refusal := k.requests.take(ctx, account, key.RateLimit, max(int(key.RateLimit), leastBurst))
	if refusal == nil {
		return nil
	}
	const message = "%s is over its rate limit (%g per second)"
	refusal.Cause = copywork.Errorf(copywork.Busy, message, key.Account(), key.RateLimit).
		WithRemedy("Slow down, or use a key with a higher --rate.")
	return refusal
}

// limiters has a token bucket for each account that has been active lately. The zero value is ready to use.
type limiters struct {
	mu      sync.Mutex
	buckets map[bucketKey]*bucket
}

// bucketKey has the rate too, because the keys of one subject may come from rules with different rates.
type bucketKey struct {
	account   string
	perSecond float64
}

type bucket struct {
	// quickRefusals bounds how many requests are refused without a delay.
	allowed, quickRefusals *rate.Limiter
}

// take returns nil if an account may make another request, and otherwise a refusal that lacks its Cause.
//
// A caller that ignores Retry-After could keep the hub busy with refusing it. So after a few refusals in a row, take
// waits before it returns, which limits each of that caller's connections to one request a second.
func (l *limiters) take(ctx context.Context, account string, perSecond float64, burst int) *RateLimited {
	const slowRefusal = time.Second
	b := l.bucket(bucketKey{account, perSecond}, burst)
	if b.allowed.Allow() {
		return nil
	}
	if !b.quickRefusals.Allow() {
		_ = backoff.Sleep(ctx, slowRefusal) // If the caller has gone, nobody reads the refusal.
	}
	missing := max(1-b.allowed.Tokens(), 0)
	return &RateLimited{RetryAfter: time.Duration(missing / perSecond * float64(time.Second))}
}

func (l *limiters) bucket(key bucketKey, burst int) *bucket {
	const quickRefusalsPerSecond, quickRefusalBurst = 10, 100
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets = map[bucketKey]*bucket{}
	}
	if l.buckets[key] == nil {
		l.buckets[key] = &bucket{
			allowed:       rate.NewLimiter(rate.Limit(key.perSecond), burst),
			quickRefusals: rate.NewLimiter(quickRefusalsPerSecond, quickRefusalBurst),
		}
	}
	return l.buckets[key]
}

// forgetIdle drops the buckets that are full, since a new one would be the same.
func (l *limiters) forgetIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	isFull := func(_ bucketKey, b *bucket) bool { return b.allowed.Tokens() >= float64(b.allowed.Burst()) }
	maps.DeleteFunc(l.buckets, isFull)
}
