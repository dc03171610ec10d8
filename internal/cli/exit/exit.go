// Package exit holds the exit codes of the mailqueue program. They are those of
// sysexits.h, which callers of sendmail and mailq already expect.
package exit

import "fmt"

// A Code is an exit status.
type Code int

// The codes in use.
const (
	OK          Code = 0
	Failure     Code = 1
	Usage       Code = 64
	BadData     Code = 65
	NotFound    Code = 66
	NoUser      Code = 67
	Unavailable Code = 69
	CantCreate  Code = 73
	IO          Code = 74
	TryLater    Code = 75
	Protocol    Code = 76
	Denied      Code = 77
	Interrupted Code = 130 // as a shell reports SIGINT
)

// An Error is a failure that ends the program with Code.
type Error struct {
	Code Code
	Err  error
	// Hint says what to do about it, in a sentence.
	Hint string
}

// Errorf formats an error as [fmt.Errorf] does, and gives it a code.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Err: fmt.Errorf(format, args...)}
}

// Hintf sets the hint.
func (e *Error) Hintf(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }
