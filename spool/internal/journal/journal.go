// Package journal makes a write durable with one system call and one sync.
//
// Records come in numbered generations, which take turns between two files. A
// generation overwrites the one before the last, so the files stop growing, and a
// sync has no metadata to write. The caller starts a generation only when it no
// longer needs the one that this overwrites.
package journal

import (
	"crypto/rand"
	"errors"
	"io"
	"os"

	"example.com/mailqueued/spool/internal/disk"
)

// Files names the journal's files in its folder.
var Files = [2]string{"0.journal", "1.journal"}

// A Journal is not safe for concurrent use.
type Journal struct {
	files  [2]*os.File
	secret secret
	// newest and partial describe the files as Open found them.
	newest  uint64
	partial bool

	generation uint64
	offset     int64
	record     []byte // the next one, behind room for its header
}

// Open opens the journal in a folder, and makes it if there is none. The caller syncs the folder.
func Open(folder *disk.Folder) (*Journal, error) {
	j := new(Journal)
	if err := j.open(folder); err != nil {
		_ = j.Close() // some files are not open
		return nil, err
	}
	return j, nil
}

func (j *Journal) open(folder *disk.Folder) (err error) {
	var unstarted []*os.File
	for i, name := range Files {
		if j.files[i], err = os.OpenFile(folder.Path(name), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
		first := make([]byte, headerSize)
		n, err := j.files[i].ReadAt(first, 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if h, ok := parseHeader(first); ok {
			j.secret, j.newest = h.secret, max(j.newest, h.generation)
		} else if n == 0 {
			unstarted = append(unstarted, j.files[i])
		}
		// A killed process may have left a record that is not synced, and that is about to be acted on.
		if err := disk.SyncData(j.files[i]); err != nil {
			return err
		}
	}
	if j.secret == (secret{}) {
		_, _ = rand.Read(j.secret[:]) // it never fails
		unstarted = j.files[:]
	}
	// An empty record of generation 0 keeps the secret, and tells a file from one that is lost.
	for _, file := range unstarted {
		if err := writeSynced(file, seal(make([]byte, headerSize), j.secret, 0), 0); err != nil {
			return err
		}
	}
	j.partial = len(unstarted) > 0
	return nil
}

// Found returns the highest generation with which a file began at Open, and whether both files were there.
func (j *Journal) Found() (newest uint64, whole bool) { return j.newest, !j.partial }

// Generation returns the one that is being written.
func (j *Journal) Generation() uint64 { return j.generation }

// IsEmpty reports whether nothing has been added to the generation.
func (j *Journal) IsEmpty() bool { return j.offset == 0 && len(j.record) == 0 }

// Fits reports whether the next record can take so many more bytes, in a file of that size.
func (j *Journal) Fits(length int, size int64) bool {
	length += max(len(j.record)-headerSize, 0)
	return length <= MaxRecord && j.offset+Space(length) <= size
}

// Start begins a generation. It writes nothing. Whatever was added must have been synced.
func (j *Journal) Start(generation uint64) { j.generation, j.offset = generation, 0 }

func (j *Journal) file() *os.File { return j.files[j.generation%2] }

// Add appends to the next record, in memory, and returns how long that has become.
func (j *Journal) Add(appendTo func([]byte) []byte) int {
	if len(j.record) == 0 {
		j.record = append(j.record, make([]byte, headerSize)...)
	}
	j.record = appendTo(j.record)
	return len(j.record) - headerSize
}

// Sync makes what has been added durable, as one record. After an error the record may be there or not.
func (j *Journal) Sync() error {
	if len(j.record) == 0 {
		return nil
	}
	data := seal(j.record, j.secret, j.generation)
	if j.record = data[:0]; int64(len(data)) > Space(MaxRecord) {
		return errors.New("a record is too long for the journal")
	}
	if err := writeSynced(j.file(), data, j.offset); err != nil {
		return err
	}
	j.offset += int64(len(data))
	return nil
}

func writeSynced(file *os.File, data []byte, offset int64) error {
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	return disk.SyncData(file)
}

// Replay passes on the sound records of a generation, each valid for the call, and
// leaves the journal behind the last. It reports whether bad bytes came before one of them.
// A bad record at the end proves nothing: a power cut may have torn it before it was acknowledged.
func (j *Journal) Replay(generation uint64, apply func(record []byte) error) (damaged bool, err error) {
	j.Start(generation)
	info, err := j.file().Stat()
	if err != nil {
		return false, err
	}
	in := window{file: j.file(), size: info.Size()}
	for at := int64(0); at < in.size && at <= j.offset+Space(MaxRecord); {
		record, ok := in.recordAt(at, j.secret, generation)
		if !ok {
			at += blockSize
			continue
		}
		if err := apply(record); err != nil {
			return damaged, err
		}
		damaged = damaged || at > j.offset
		at += Space(len(record))
		j.offset = at
	}
	return damaged, in.err
}

// Close closes the files.
func (j *Journal) Close() error { return errors.Join(j.files[0].Close(), j.files[1].Close()) }
