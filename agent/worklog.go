package agent

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"example.com/sluice/copywork"
)

// workField names a work or a live call in a line of the log. Every line about one has this field.
func workField(work copywork.Work) zap.Field {
	return zap.Inline(workIdentity{id: work.ID, requestID: work.RequestID})
}

type workIdentity struct{ id, requestID string }

func (w workIdentity) MarshalLogObject(line zapcore.ObjectEncoder) error {
	line.AddString("work", w.id)
	if w.requestID != "" {
		line.AddString("request_id", w.requestID)
	}
	return nil
}

// endFields describes how a work or a live call has ended.
func endFields(work copywork.Work, r copywork.Receipt) []zap.Field {
	fields := []zap.Field{
		workField(work),
		zap.String("kind", string(work.Request.Kind)),
		zap.String("sandbox", work.Sandbox),
		zap.String("path", copywork.Printable(r.Path)),
		zap.String("state", string(r.State)),
		zap.Int64("files", r.Files),
		zap.Int64("bytes", r.Bytes),
	}
	if r.Error != nil {
		fields = append(fields, zap.String("code", string(r.Error.Code)), zap.String("error", r.Error.Message))
	}
	return fields
}
