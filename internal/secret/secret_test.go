package secret

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyTheTokenItselfMatches(t *testing.T) {
	token := Mint(Key, "id")
	if !token.Hash().Matches(token) {
		t.Error("a token does not match its hash")
	}
	for _, other := range []Token{"", token[:len(token)-1], token + "x", Mint(Key, "id"), Token(token.Hash())} {
		if token.Hash().Matches(other) {
			t.Errorf("%q matches", other.Reveal())
		}
	}
	for _, blank := range []Hash{nil, {}, Token("").Hash()} {
		if blank.Matches("") || blank.Matches(token) {
			t.Errorf("the hash %x matches", blank)
		}
	}
}

func TestTokenNamesARecordOfItsOwnKindOnly(t *testing.T) {
	id := NewID()
	if token := Mint(Ticket, id); token.ID(Ticket) != id || token.ID(Key) != "" {
		t.Errorf("%s names the ticket %q and the key %q", token.Reveal(), token.ID(Ticket), token.ID(Key))
	}
}

func TestTokenDoesNotPrint(t *testing.T) {
	token := Mint(Key, "id")
	text := fmt.Sprintf("%v %s %q %#v %+v", token, token, token, token, struct{ T Token }{token})
	if strings.Contains(text, "sluice_") {
		t.Errorf("it printed as %s", text)
	}
}
