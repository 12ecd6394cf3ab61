package linkapi

import (
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

// Report ends a work with the receipt that its provider sends.
func (s *service) Report(ctx context.Context, req *linkpb.ReportRequest) (*linkpb.ReportResponse, error) {
	report, err := link.DecodeReport(req)
	if err != nil {
		// Even a malformed report has to end the work, or the work's caller would wait until it timed out.
		report = link.Report{Receipt: copywork.Receipt{ID: req.GetWork()}}
		report.Receipt.End(copywork.Errorf(copywork.OutcomeUnknown, "%v", err))
	}
	return &linkpb.ReportResponse{}, s.Broker.Report(ctx, providerOf(ctx), report)
}
