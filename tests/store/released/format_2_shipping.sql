-- Written by the daemon of commit 72d1d1a. Made by record.py: do not edit.
-- room-shipping: A worktree with open work was left for a job's. That job has its outcome, and its push waits on the remote.
PRAGMA application_id = 1111576132;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('agent_id','d8f62f08-47a5-4fe4-ab9c-11a61be50def');
INSERT INTO "facts" VALUES('first_started_at','1798714419.3156958');
INSERT INTO "facts" VALUES('ledger','{"day":20818,"usage":{"input_tokens":400,"output_tokens":40,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.00048}}');
INSERT INTO "facts" VALUES('tools_fingerprint','1206a242cac90d373638340004bb88c76431a0f24ad10f88eba6369dd44e1e9f');
INSERT INTO "facts" VALUES('tools_url','http://127.0.0.1:33943/mcp');
CREATE TABLE history (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        room_id TEXT NOT NULL,
        ended_at REAL NOT NULL,
        room_title TEXT NOT NULL,
        outcome TEXT NOT NULL,
        duration_s REAL NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cache_read_tokens INTEGER NOT NULL,
        cache_write_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        entry TEXT NOT NULL
    );
INSERT INTO "history" VALUES(1,'e7d7fa17-40e3-4c42-bc99-6ce27fe6d0c6','room-shipping',1.79871442748320817944e+09,'','replied',7.97,200,20,0,0,0.00024,'{"id":"e7d7fa17-40e3-4c42-bc99-6ce27fe6d0c6","ended_at":1798714427.4832082,"room_id":"room-shipping","room_title":"","origin":"message","who":"olive","request":"Write a draft [script 1]","outcome":"replied","reason":null,"duration_s":7.97,"usage":{"input_tokens":200,"output_tokens":20,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.00024},"commands":["touch draft"],"files":["draft"],"asks":[],"is_incomplete":false,"reply":""}');
INSERT INTO "history" VALUES(2,'schedule:room-shipping:nightly:1798714427.513','room-shipping',1.79871443208157348637e+09,'','replied',4.57,200,20,0,0,0.00024,'{"id":"schedule:room-shipping:nightly:1798714427.513","ended_at":1798714432.0815735,"room_id":"room-shipping","room_title":"","origin":"schedule nightly","who":"olive","request":"Update it.","outcome":"replied","reason":null,"duration_s":4.57,"usage":{"input_tokens":200,"output_tokens":20,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.00024},"commands":["touch update"],"files":["update"],"asks":[],"is_incomplete":false,"reply":""}');
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        room_id TEXT NOT NULL,
        is_narration INTEGER NOT NULL,
        item TEXT NOT NULL,
        queued_at REAL NOT NULL,
        attempted_at REAL,
        attempt_cursor TEXT
    );
CREATE TABLE queue (room_id TEXT NOT NULL, id TEXT NOT NULL, request TEXT NOT NULL, UNIQUE (room_id, id));
CREATE TABLE recent (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
INSERT INTO "recent" VALUES(1,'75660bf3-606c-451d-a63d-169d63aec6e6');
INSERT INTO "recent" VALUES(2,'69cc424c-16b4-46b7-856f-81aa79211ef0');
INSERT INTO "recent" VALUES(3,'42b21e7b-119b-4035-a684-ff9105e51966');
INSERT INTO "recent" VALUES(4,'e5c7240b-023c-4e29-8def-930aed48eaf9');
INSERT INTO "recent" VALUES(5,'bb3a1f6a-1c99-4db9-b282-00da21e0343c');
INSERT INTO "recent" VALUES(6,'da0b0ce2-96d2-4631-ab51-210b5971b4bd');
INSERT INTO "recent" VALUES(7,'e7d7fa17-40e3-4c42-bc99-6ce27fe6d0c6');
INSERT INTO "recent" VALUES(8,'52cf2f25-9694-416f-85e8-4f4c0e40de2f');
INSERT INTO "recent" VALUES(9,'35a3642d-d456-4ed7-87ad-2d29b85e6435');
INSERT INTO "recent" VALUES(10,'39614766-1bbd-405b-a3b1-d8e33335e91d');
INSERT INTO "recent" VALUES(11,'11456172-961e-44cc-871e-7d97db4a9e7e');
INSERT INTO "recent" VALUES(12,'b98bf017-426b-4c9b-9ddd-b4101154794c');
INSERT INTO "recent" VALUES(13,'767a1c58-fd39-4cdc-bbda-43f14ee1ab1e');
INSERT INTO "recent" VALUES(14,'214f26ca-a27b-4a8d-b52a-63f6d7c15533');
INSERT INTO "recent" VALUES(15,'2885ec47-6066-4456-a87e-5d2544b563e3');
INSERT INTO "recent" VALUES(16,'abe50e46-5677-48ce-9bf7-f5d6235e5ce5');
CREATE TABLE rooms (id TEXT PRIMARY KEY, state TEXT NOT NULL, has_work INTEGER NOT NULL);
INSERT INTO "rooms" VALUES('room-shipping','{"title":"","roster":[{"id":"78c35a45-527c-4b07-a222-44924d186626","name":"Olive","handle":"olive","is_agent":false},{"id":"6f7c6519-179c-4253-98ee-384152200015","name":"Gus","handle":"gus","is_agent":false},{"id":"2ad5dd75-0d9a-4d13-93ff-6264d8738896","name":"Peer","handle":"gus/peer","is_agent":true},{"id":"d8f62f08-47a5-4fe4-ab9c-11a61be50def","name":"Coder","handle":"olive/coder","is_agent":true}],"turn":null,"pending_commands":[{"request":{"id":"schedule:room-shipping:nightly:1798714427.513","origin":{"name":"nightly","wake_ups":0,"kind":"schedule"},"requester":{"id":"78c35a45-527c-4b07-a222-44924d186626","name":"Olive","handle":"olive","is_agent":false},"text":"Update it.","made_at":1798714427.5130045,"attachments":[],"fresh":true,"ship":true,"prompt_id":null,"choices":{"model":null,"variant":null,"mode":null},"account":null},"name":"ship","argument":"Update it."}],"turns_started":2,"held_request_id":null,"last_turn":{"started_at":1798714427.5130045,"ended_at":1798714432.0815735,"requester":{"id":"78c35a45-527c-4b07-a222-44924d186626","name":"Olive","handle":"olive","is_agent":false}},"applied_policy":{"runtime":"serve","directory":"/srv/example/project","isolation":"worktree","approval_mode":"auto_accept","approval_timeout_reply":"reject","approvers":[],"allowed_senders":null},"project":null,"worktree":{"path":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-2","branch":"band/coder-1d47ea/work-2","directory":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-2","project":"/srv/example/project","base":"origin/main","start":"648bd19c73a0c93fe93b87bf66ac2834d9fd5047","is_ready":true,"title":"Update it.","ship_output":null},"earlier_worktrees":[{"path":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-1","branch":"band/coder-1d47ea/work","directory":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-1","project":"/srv/example/project","base":"origin/main","start":"648bd19c73a0c93fe93b87bf66ac2834d9fd5047","is_ready":true,"title":"Write a draft [script 1]","ship_output":null}],"worktrees_made":2,"session":{"id":"ses_d3443e9c5fferNKPTgYtZ6gndH","directory":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-2","topic":"Update it.","followed_prompt_id":"msg_2cbbc164e000e0a0530b32bb00","project":null},"archive":[{"id":"ses_d3443fe84ffelIX8Nh31nCQAI4","directory":"/srv/example/home/.local/share/band-opencode/worktrees/coder-1d47ea-1","topic":"Write a draft [script 1]","followed_prompt_id":"msg_2cbbc01a0000aa0f2b1e3b510a","project":null}],"announced_session_id":"ses_d3443e9c5fferNKPTgYtZ6gndH","needs_history":false,"history":"","last_prompt_id":"msg_2cbbc164e000e0a0530b32bb00","is_undone":false,"first_refused_prompt_id":null,"chosen":{},"is_mode_unchecked":false,"failed_mode_change":null,"effective":{"model":"scripted/basic","variant":null,"mode":"build"},"context_tokens":110,"context_limit":200000,"usage":{"input_tokens":400,"output_tokens":40,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.00048},"asks_opened":0,"last_ask_closed_at":0.0,"grants":[],"child_rooms":[],"schedules":[{"name":"nightly","task":{"prompt":"Update it.","cron":"0 2 1 1 *","fresh":true,"ship":true},"set_by":null,"next_at":1798768800.0,"timezone":"Etc/UTC","last_at":0.0,"wake_ups":0,"is_paused":false,"failures":0}],"schedules_made":0,"is_stopped":false,"is_full":false,"is_removed":false,"is_paused":false,"agent_streak":0,"told":[]}',1);
CREATE TABLE submissions (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE TABLE unsettled (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX outbox_lanes ON outbox (room_id, is_narration, id)
;
CREATE INDEX history_by_id ON history (id);
CREATE INDEX history_by_room ON history (room_id);
CREATE INDEX history_by_time ON history (ended_at)
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('outbox',16);
COMMIT;
