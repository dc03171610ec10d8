package spool

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"golang.org/x/sys/unix"
)

// valueThreshold is the length from which Badger moves a value to its value log.
const valueThreshold = 1024

func (s *Store) badgerOptions() badger.Options {
	return badger.DefaultOptions(s.dir).
		WithSyncWrites(true).
		WithMemTableSize(16 << 20).
		WithNumMemtables(2).
		WithValueThreshold(valueThreshold).
		WithValueLogFileSize(64 << 20).
		WithCompression(options.None).
		WithBlockCacheSize(0).
		WithNumCompactors(2).
		WithNumLevelZeroTables(1).
		WithNumLevelZeroTablesStall(10).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithVerifyValueChecksum(true).
		// Checked block by block, a damaged table would read as missing keys.
		WithChecksumVerificationMode(options.OnTableRead).
		WithLogger(badgerLogger{s})
}

// openBadger opens the database in managed mode, in which we give the
// timestamps. Otherwise every read would wait for the sync in progress.
func (s *Store) openBadger() (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := prepareFolder(s.dir); err != nil {
		return err
	}
	if s.db, err = badger.OpenManaged(s.badgerOptions()); err != nil {
		return err
	}
	s.visible = s.db.MaxVersion()
	s.db.SetDiscardTs(s.visible)
	return nil
}

// prepareFolder checks the format and clears what a kill can leave, under the lock that Badger takes next.
func prepareFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("the folder is locked: another process is using it")
	} else if err != nil {
		return fmt.Errorf("locking the folder: %w", err)
	}
	if err := checkFormat(folder); err != nil {
		return err
	}
	return removeEmptyLogs(dir)
}

// removeEmptyLogs removes the log files that a kill left without a size, which Badger refuses to open.
func removeEmptyLogs(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext != ".mem" && ext != ".vlog" {
			continue
		}
		info, err := entry.Info()
		if err == nil && info.Size() == 0 {
			err = os.Remove(filepath.Join(dir, entry.Name()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// badgerLogger stops the store on a failed sync, which Badger only logs.
type badgerLogger struct{ store *Store }

func (l badgerLogger) Errorf(format string, args ...any) {
	message := strings.TrimSpace(fmt.Sprintf(format, args...))
	l.store.options.Logger.Error("badger", "message", message)
	if strings.Contains(format, "sync") {
		l.store.fail(errors.New(message))
	}
}

func (l badgerLogger) Warningf(format string, args ...any) {
	l.store.options.Logger.Warn("badger", "message", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (badgerLogger) Infof(string, ...any)  {}
func (badgerLogger) Debugf(string, ...any) {}
