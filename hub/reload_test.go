package hub

import (
	"context"
	"testing"

	"go.uber.org/zap"

	"example.com/sluice/internal/testkit"
)

func TestReloadingEndsWhenItsChannelIsClosed(t *testing.T) {
	configs := make(chan Config)
	close(configs)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	new(liveSettings).keepReloading(ctx, configs, zap.NewNop(), nil)
	if ctx.Err() != nil {
		t.Error("the hub kept reading empty configs from the closed channel")
	}
}
