package backoff

import "context"

type rateLimitNoticeKey struct{}

// WithRateLimitNotice returns a context for which [NoteRateLimit] calls notice.
func WithRateLimitNotice(ctx context.Context, notice func()) context.Context {
	return context.WithValue(ctx, rateLimitNoticeKey{}, notice)
}

// NoteRateLimit reports that a request made with ctx is about to wait for its key's rate limit.
func NoteRateLimit(ctx context.Context) {
	if notice, isSet := ctx.Value(rateLimitNoticeKey{}).(func()); isSet {
		notice()
	}
}
