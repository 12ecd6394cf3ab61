package api

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

func TestAFaultOfTheHubLeavesAResumableUploadOpen(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{Faults: true})
	c, spool := h.admin(t), filepath.Join(h.HubDir, "spool")
	for _, errno := range []syscall.Errno{syscall.EMFILE, syscall.EIO} {
		put := "PUT " + c.ticket("in", "/resumed").Link
		h.HubFaults.Set(func(call inject.Call) syscall.Errno {
			if call.Opens() && strings.HasPrefix(call.Path, spool) {
				return errno
			}
			return 0
		})
		refused := c.do(put, large, "Sluice-Claim: mine")
		if !strings.Contains(decode[wire.Problem](refused).Detail, errno.Error()) {
			t.Errorf("the answer %d does not name %q: %s", refused.status, errno, refused.body)
		}
		h.HubFaults.Set(nil)
		c.do(put, large+errno.Error(), "Sluice-Claim: mine").is(200)
		c.has("resumed", large+errno.Error())
	}
}
