package store

import (
	"strings"
	"testing"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"postgres://me:hunter2@db:port/hub", "postgres://me:12/hunter2@db/hub", "postgres://me:12?hunter2@db/hub",
		"postgres://me:12#hunter2@db/hub",
		"postgres://me:a@hunter2@db/hub", "postgres://me:hunter2%zz@db/hub", "postgres://me:hunter2 x@db/hub",
		"postgres://db/hub?password=hunter2&sslmode=perhaps",
		"mysql://me:hunter2@db/hub", "host=db password=hunter2", "hunter2",
	} {
		if err := CheckURL(url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
	for _, url := range []string{"postgres://me:a%2Fb%40c@db/hub",
		"postgresql://a:5432,b:5432/hub?target_session_attrs=read-write", "postgres:///hub?host=/run/postgresql"} {
		if err := CheckURL(url); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
}
