package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The format version is a file of its own, so that a spool from a newer release
// is refused before Badger touches it.
const (
	formatFile    = "FORMAT"
	formatLine    = "mailqueued spool %d\n"
	formatVersion = 1
)

func checkFormat(folder *os.File) error {
	path := filepath.Join(folder.Name(), formatFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return stampFormat(folder, path)
	} else if err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(text), formatLine, &version); err != nil || version < 1 {
		return fmt.Errorf("the file %s does not name a spool format", formatFile)
	}
	if version > formatVersion {
		return fmt.Errorf("it has format version %d, and this release reads up to %d: run a newer mailqueued", version, formatVersion)
	}
	return nil
}

func stampFormat(folder *os.File, path string) error {
	if _, err := os.Stat(filepath.Join(folder.Name(), "MANIFEST")); err == nil {
		return fmt.Errorf("it holds a Badger database without a %s file, so not a spool", formatFile)
	}
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(draft, formatLine, formatVersion)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	return folder.Sync()
}
