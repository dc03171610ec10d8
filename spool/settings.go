package spool

import (
	"context"
	"fmt"
	"slices"
)

// Settings implements [mailqueue.Store].
func (s *Store) Settings(context.Context) (map[string][]byte, error) {
	settings := map[string][]byte{}
	return settings, s.view(func(r reader) error {
		for d := range r.documents([]byte{keySetting}, nil) {
			value, err := d.content()
			if err != nil {
				return fmt.Errorf("%w; mailqueue check --data DIR --repair removes it", err)
			}
			settings[namesIn(d.key)[0]] = slices.Clone(value)
		}
		return nil
	})
}

func (w *write) setSetting(name string, value []byte) {
	k, oldPieces := key(keySetting, name), 0
	if old, err := w.document(k); err == nil {
		oldPieces = old.pieces
	}
	if value == nil {
		w.deleteDocument(k, oldPieces)
	} else {
		w.setDocument(k, append(newDocument(len(value)), value...), oldPieces)
	}
}
