//go:build cluster

package store

import (
	"fmt"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

func TestAMigrationMayTakeLongerThanAQuery(t *testing.T) {
	t.Parallel()
	server := servers.StartPostgres(t)
	database := servers.NewDatabase(t, server.Address)
	// The first migration has one CREATE SEQUENCE, which the trigger makes as slow as an index on a large table.
	servers.Exec(t, server.Address, database, fmt.Sprintf(`
		CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(%f); END';
		CREATE EVENT TRIGGER dawdle ON ddl_command_start WHEN TAG IN ('CREATE SEQUENCE') EXECUTE FUNCTION dawdle()`,
		1.1*queryTimeout.Seconds()))
	s, err := OpenPostgres(t.Context(), servers.PostgresURL(server.Address, database))
	testkit.Must(t, err)
	defer s.Close()
	if setting, err := column[string](t.Context(), s, `SHOW statement_timeout`); err != nil || setting[0] != "5s" {
		t.Errorf("afterwards, statement_timeout is %v: %v", setting, err)
	}
}
