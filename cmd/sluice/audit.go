package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

func auditCommand() *cobra.Command {
	var filter client.AuditFilter
	var limit uint
	splitPath := func(*cobra.Command, []string) error {
		remote, hasSandbox := parseRemote(filter.Path)
		switch {
		case hasSandbox && filter.Sandbox != "":
			return errors.New("name the sandbox either in --path or with --sandbox")
		case hasSandbox:
			filter.Sandbox = remote.Sandbox
			filter.Path = cmp.Or(remote.Path, "/")
		}
		return nil
	}
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show the audit records, newest first",
		Long: `Show the audit records, newest first. Your key must allow observe or admin.

--path finds every operation that may have read or changed the path, or anything below
it. That includes a copy of a parent directory, and every command that ran in the
sandbox.

With --json, each line is one record, exactly as it appears in the hub's audit log.`,
		Example: `  sluice audit --path job-7:/outputs/report.pdf
  sluice audit --event refused --since 2h --json`,
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("path", "sandbox", "key", "event"), splitPath),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if strings.Contains(filter.Path, "*") {
				warn("--path takes no wildcard, so * matches only a literal *. Name a directory to match everything below it.")
			}
			records := c.Audit(cmd.Context(), filter)
			if cli.JSON(cmd) {
				return printJSONLines(atMost(limit, records))
			}
			if !cmd.Flag("limit").Changed && isTerminal(os.Stdout) {
				return printScreenful(cmd, records)
			}
			return printAll(cmd, atMost(limit, records), auditHeading, auditRow)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.Path, "path", "", "show only operations that may have touched this `PATH` or SANDBOX:PATH")
	flags.StringVar(&filter.Event, "event", "", "show only this `EVENT`, such as refused or 'work ended'")
	flags.UintVarP(&limit, "limit", "n", 0, "list at most this many (default: all, or 100 at a terminal)")
	addAuditFilters(cmd, &filter)
	return cmd
}

func addAuditFilters(cmd *cobra.Command, filter *client.AuditFilter) {
	addOwnerFilters(cmd, &filter.Sandbox, &filter.Key)
	cmd.Flags().Func("since",
		"start at this `TIME`: an age such as 2h or 7d, a date, or an RFC 3339 time", timeFlag(&filter.Since))
	cmd.Flags().Func("until", "end before this `TIME`, written as for --since", timeFlag(&filter.Until))
}

// timeFlag takes a duration before now, a time as the tables print it, a date, or an RFC 3339 time.
func timeFlag(into *time.Time) func(string) error {
	return func(text string) error {
		text = strings.TrimSpace(text)
		for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
			if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
				*into = at
				return nil
			}
		}
		var ago config.Duration
		// A bare number could be meant as a year, or as a Unix time.
		if _, err := strconv.ParseFloat(text, 64); err == nil || ago.UnmarshalText([]byte(text)) != nil {
			return errors.New("give a duration such as 2h or 7d, a date such as 2027-01-31, or an RFC 3339 time")
		}
		*into = time.Now().Add(-time.Duration(ago))
		return nil
	}
}

// printScreenful prints the newest records, and says so if there are more.
func printScreenful(cmd *cobra.Command, records iter.Seq2[client.AuditRecord, error]) error {
	const most = 100
	l := newListing(cmd, auditHeading, auditRow)
	for record, err := range records {
		if err == nil && l.count == most {
			defer warn("these are the newest %d records; --limit 0 lists all", most)
			break
		}
		if err == nil {
			err = l.add(record)
		}
		if err != nil {
			return l.end(err)
		}
	}
	return l.end(nil)
}

const auditHeading = "TIME EVENT KEY FROM DETAILS"

func auditRow(r client.AuditRecord) []string {
	return []string{
		when(r.Time),
		r.Event,
		cmp.Or(wire.KeyLabel(r.Key, r.KeyName), "-"),
		cmp.Or(r.From, "-"),
		auditDetails(r),
	}
}

// auditDetails says what a record is about, and how that ended. The record's JSON has more.
func auditDetails(r client.AuditRecord) string {
	var fields map[string]any
	whole, _ := r.MarshalJSON() // The record came as JSON.
	_ = json.Unmarshal(whole, &fields)
	place := r.Sandbox
	if r.Path != "" && place != "" {
		place += ":" + r.Path
	}
	details := strings.Fields(string(r.Kind))
	if place != "" {
		details = append(details, place)
	}
	shown := []string{
		"to", "landed", "resolved", "command", "provider", "id", "allow", "bundle", "settings", "operator", "route",
		"state", "code", "work",
	}
	for _, name := range shown {
		if value, has := fields[name]; has {
			details = append(details, fmt.Sprintf("%s=%v", name, value))
		}
	}
	return strings.Join(details, " ")
}
