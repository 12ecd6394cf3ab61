package audit

import (
	"slices"
	"strings"

	"example.com/sluice/copywork"
)

// Event says what a record is about. Its text is released, and is also the label of a metric.
type Event struct{ name string }

func (e Event) String() string { return e.name }

// The events.
var (
	EventWorkEnded           = newEvent("work ended")
	EventProcessStarted      = newEvent("process started")
	EventStreamOpened        = newEvent("stream opened")
	EventRefused             = newEvent("refused")
	EventTicketIssued        = newEvent("ticket issued")
	EventTicketUsed          = newEvent("ticket used")
	EventOutputFetched       = newEvent("output fetched")
	EventBundleFetched       = newEvent("bundle fetched")
	EventBundleRemoved       = newEvent("bundle removed")
	EventKeyCreated          = newEvent("key created")
	EventKeyExchanged        = newEvent("key exchanged")
	EventKeyRotated          = newEvent("key rotated")
	EventKeyRevoked          = newEvent("key revoked")
	EventJoinTokenCreated    = newEvent("join token created")
	EventJoinTokenRevoked    = newEvent("join token revoked")
	EventProviderEnrolled    = newEvent("provider enrolled")
	EventCertificateRenewed  = newEvent("certificate renewed")
	EventProviderPoolSet     = newEvent("provider pool set")
	EventProviderDrained     = newEvent("provider drained")
	EventProviderUndrained   = newEvent("provider undrained")
	EventProviderCordoned    = newEvent("provider cordoned")
	EventProviderUncordoned  = newEvent("provider uncordoned")
	EventProviderAdmitted    = newEvent("provider admitted")
	EventProviderRevoked     = newEvent("provider revoked")
	EventProviderRemoved     = newEvent("provider removed")
	EventAdminKeyCreated     = newEvent("admin key created")
	EventCARotationRequested = newEvent("ca rotation requested")
	EventCARotated           = newEvent("ca rotated")
	EventHubRestored         = newEvent("hub restored")
	EventSettingsChanged     = newEvent("settings changed")
)

var eventNames []string

func newEvent(name string) Event {
	eventNames = append(eventNames, name)
	return Event{name}
}

// CheckEventName refuses a name that no event has, so that a misspelled query is not taken for something that has never
// happened.
func CheckEventName(name string) error {
	if slices.Contains(eventNames, name) {
		return nil
	}
	return copywork.Errorf(copywork.InvalidRequest, "there is no event %.100q", name).
		WithRemedy("The events are: " + strings.Join(eventNames, ", ") + ".")
}
