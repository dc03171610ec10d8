package httpapi

import (
	"fmt"
	"strings"
	"testing"
)

type object = map[string]any

func TestWebAdminListsAndFlushes(t *testing.T) {
	t.Parallel()
	a := start(t, setup{})
	equal(t, "no queues", a.do(200, "GET /mailQueues").text, "[]\n")
	mixedMail(a)
	a.act("delete?queue=r")
	equal(t, "queues", a.do(200, "GET /mailQueues").text, `["q","r"]`+"\n")
	equal(t, "a queue", a.do(200, "GET /mailQueues/q").text, `{"name":"q","size":3}`+"\n")
	listed := func(query string) (text string) {
		for _, mail := range fetch[[]object](a, "GET /mailQueues/q/mails?"+query) {
			text += fmt.Sprint(mail["name"])
		}
		return text
	}
	for query, want := range map[string]string{"": "cab", "limit=2": "ca", "delayed=true": "cb", "delayed=false&limit=1": "a"} {
		equal(t, query, listed(query), want)
	}
	mails := fetch[[]object](a, "GET /mailQueues/q/mails")
	equal(t, "a ready mail", fmt.Sprint(mails[1]), "map[name:a nextDelivery:<nil> recipients:[bob+1@y.org] sender:Ann@x.org]")
	equal(t, "a delayed mail from nobody", mails[2]["sender"] == nil && mails[2]["nextDelivery"] != nil, true)

	a.do(204, "PATCH /mailQueues/q/mails?delayed=true", `{"delayed": false}`)
	equal(t, "delayed after a flush", listed("delayed=true"), "")
	equal(t, "order after a flush", listed(""), "cab")
}

func TestWebAdminDeletesInTasks(t *testing.T) {
	t.Parallel()
	a := start(t, setup{})
	mixedMail(a)
	nameless := a.enqueue("q", "")
	a.enqueue("q", "")
	for i, query := range []string{"recipient=bob+1@y.org", "sender=ann@x.org", "name=b", "name=" + nameless, ""} {
		started := a.do(201, "DELETE /mailQueues/q/mails?"+query)
		equal(t, "Location", started.Header.Get("Location"), fmt.Sprint("/tasks/", decode[object](t, started.text)["taskId"]))
		task := fetch[object](a, "GET "+started.Header.Get("Location")+"/await")
		details, _ := task["additionalInformation"].(object)
		kind := "clear-mail-queue"
		if field, value, ok := strings.Cut(query, "="); ok {
			kind = "delete-mails-from-mail-queue"
			equal[any](t, field, details[field], value)
		}
		equal(t, query, fmt.Sprintln(task["status"], task["type"], details["type"], details["mailQueueName"], details["initialCount"], details["remainingCount"]),
			fmt.Sprintln("completed", kind, kind, "q", 5-i, 4-i))
	}
	for query, want := range map[string]int{
		"": 5, "status=failed": 0, "type=clear-mail-queue": 1, "offset=3": 2, "offset=1&limit=3": 3, "failedBefore=2999-01-01T00:00:00Z": 0,
		"completedAfter=2001-01-01T00:00:00+01:00[Europe/Paris]": 5, "submittedBefore=2001-01-01T00:00:00Z": 0,
	} {
		equal(t, query, len(fetch[[]object](a, "GET /tasks?"+query)), want)
	}
}

func TestWebAdminAwaitsAndCancels(t *testing.T) {
	t.Parallel()
	a := start(t, setup{})
	a.enqueue("q", "")
	a.occupyTaskSlots()
	task := a.do(201, "DELETE /mailQueues/q/mails").Header.Get("Location")
	a.do(408, "GET "+task+"/await?timeout=1ms")
	equal[any](t, "status", fetch[object](a, "GET "+task)["status"], "waiting")
	a.do(204, "DELETE "+task)
	for _, timeout := range []string{"60", "1m", "2+minutes", "365days"} {
		equal[any](t, "status", fetch[object](a, "GET "+task+"/await?timeout="+timeout)["status"], "canceled")
	}
	equal(t, "size", a.counts("q").Size, 1)
}

func TestWebAdminRefusesAsJamesDoes(t *testing.T) {
	t.Parallel()
	a := start(t, setup{})
	a.enqueue("q?delay=1h", "")
	const flush = `{"delayed":false}`
	task := "/tasks/" + newUUID()
	for _, line := range []string{"GET /mailQueues/none", "GET /mailQueues/trash", "GET /mailQueues/none/mails", "DELETE /mailQueues/none/mails", "GET " + task, "GET " + task + "/await"} {
		contains(t, a.do(404, line).text, `"statusCode":404,"type":"notFound"`)
	}
	a.do(404, "PATCH /mailQueues/none/mails?delayed=true", flush)
	for _, line := range []string{
		"GET /mailQueues/q/mails?limit=0", "GET /mailQueues/q/mails?limit=-1", "GET /mailQueues/q/mails?limit=x", "GET /mailQueues/q/mails?delayed=maybe",
		"DELETE /mailQueues/q/mails?sender=nobody", "DELETE /mailQueues/q/mails?recipient=@x.org", "DELETE /mailQueues/q/mails?name=",
		"DELETE /mailQueues/q/mails?sender=a@b&name=n", "DELETE /mailQueues/q/mails?name=n&recipient=a@b", "DELETE /mailQueues/q/mails?sendr=a@b",
		"GET /tasks/1", "GET /tasks?status=done", "GET " + task + "/await?timeout=366d", "GET " + task + "/await?timeout=-1",
	} {
		contains(t, a.do(400, line).text, `"statusCode":400,"type":"InvalidArgument"`)
	}
	for _, body := range []string{"", "{}", `{"delayed":true}`, "delayed=false"} {
		a.do(400, "PATCH /mailQueues/q/mails?delayed=true", body)
	}
	a.do(400, "PATCH /mailQueues/q/mails", flush)
	a.do(400, "PATCH /mailQueues/q/mails?delayed=false", flush)
	a.do(204, "DELETE "+task)
	equal(t, "scheduled", a.counts("q").Scheduled, 1)
}
