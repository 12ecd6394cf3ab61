package main

import (
	"bufio"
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
		Short: "Show who did what, newest first",
		Long: `Show who did what, newest first. It needs a key with observe or admin.

--path finds whatever has read or changed the path or anything below it, or may have.
That includes a copy of a directory above it, and every command in the sandbox.
With --json, each line is one record, as the hub's audit log has it.`,
		Example: `  sluice audit --path job-7:/outputs/report.pdf
  sluice audit --event refused --since 2h --json`,
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("path", "sandbox", "key", "event"), splitPath),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if strings.Contains(filter.Path, "*") {
				warn("--path takes no wildcard, so its * stands for itself. A directory covers everything below it.")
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
	flags.StringVar(&filter.Path, "path", "", "only what has covered this `PATH`, or SANDBOX:PATH")
	flags.StringVar(&filter.Event, "event", "", "only this `EVENT`, such as refused or 'work ended'")
	flags.UintVarP(&limit, "limit", "n", 0, "list only this many (default: all, or 100 at a terminal)")
	addAuditFilters(cmd, &filter)
	return cmd
}

func addAuditFilters(cmd *cobra.Command, filter *client.AuditFilter) {
	addOwnerFilters(cmd, &filter.Sandbox, &filter.Key)
	cmd.Flags().Func("since", "only from this `TIME` on: 2h or 7d ago, 2027-01-31, or RFC 3339", timeFlag(&filter.Since))
	cmd.Flags().Func("until", "only before this `TIME`", timeFlag(&filter.Until))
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

func printJSONLines[T any](items iter.Seq2[T, error]) error {
	out := bufio.NewWriter(os.Stdout)
	for item, err := range items {
		if err == nil {
			err = cli.PrintJSON(out, item)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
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
	return []string{when(r.Time), r.Event, cmp.Or(keyLabel(r.Key, r.KeyName), "-"), cmp.Or(r.From, "-"), auditDetails(r)}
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

func usageCommand() *cobra.Command {
	var filter client.AuditFilter
	var by client.UsageGroup
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Add up calls and bytes by key, sandbox or provider",
		Long: `Add up the works that have ended, by key, sandbox or provider. IN has the bytes of files
that went towards sandboxes. OUT has those of files, and of commands' output, that came
from them. The sums go back as far as the audit records do.`,
		Example:           "  sluice usage --by key --since 7d",
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("sandbox", "key")),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			heading := "CALLS FAILED IN OUT " + strings.ToUpper(string(by))
			return printAll(cmd, c.Usage(cmd.Context(), by, filter), heading, func(u client.Usage) []string {
				return []string{
					strconv.FormatInt(u.Calls, 10),
					strconv.FormatInt(u.Failures, 10),
					size(u.BytesIn),
					size(u.BytesOut),
					cmp.Or(keyLabel(u.Name(), u.KeyName), "-"),
				}
			})
		}),
	}
	choiceFlag(cmd, &by, "by", "what each sum is for", wire.ByKey, wire.BySandbox, wire.ByProvider)
	addAuditFilters(cmd, &filter)
	return cmd
}
