// Package daemon holds what the hub's and the agent's commands share.
package daemon

import (
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"example.com/sluice/cmd/internal/cli"
)

// LogFlag adds --log-level to cmd, and returns a function that makes its logger.
// The log goes to stderr, as JSON unless that is a terminal, and is never sampled.
func LogFlag(cmd *cobra.Command, level zapcore.Level) func() *zap.Logger {
	cmd.Flags().TextVar(&level, "log-level", level, "debug, info, warn or error")
	return func() *zap.Logger {
		config := zap.NewProductionEncoderConfig()
		config.EncodeTime = zapcore.ISO8601TimeEncoder
		config.EncodeDuration = zapcore.StringDurationEncoder
		encoder := zapcore.NewJSONEncoder(config)
		if term.IsTerminal(int(os.Stderr.Fd())) && !cli.JSON(cmd) {
			encoder = zapcore.NewConsoleEncoder(config)
		}
		return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level))
	}
}
