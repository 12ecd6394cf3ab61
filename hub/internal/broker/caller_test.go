package broker

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

func TestAnObserverKeepsNoWorkAlive(t *testing.T) {
	for permission, wantKept := range map[wire.Permission]bool{wire.Observe: false, wire.Admin: true} {
		h := newTicketHub(t)
		submission := Submission{Sandbox: "box", Request: copywork.Request{Kind: copywork.KindOut}, Detach: true}
		w, _, err := h.Submit(t.Context(), h.key, submission)
		testkit.Must(t, err)
		leave := h.AttendAs(auth.Key{Key: store.Key{Allow: []string{string(permission)}}}, h.ended(w.ID))
		h.sweepAfter(h.Limits().Keep)
		leave()
		if kept := h.ended(w.ID).Blob != nil; kept != wantKept {
			t.Errorf("a key with %s keeps another key's output: %t, want %t", permission, kept, wantKept)
		}
	}
}
