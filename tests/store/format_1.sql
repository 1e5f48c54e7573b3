-- Frozen: a state file in format 1.
PRAGMA application_id = 1111576132;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('agent_id','agent-id');
INSERT INTO "facts" VALUES('ledger','{"day":20000,"usage":{"input_tokens":1200,"output_tokens":340,"cache_read_tokens":50,"cache_write_tokens":6,"cost_usd":0.25}}');
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        room_id TEXT NOT NULL,
        is_narration INTEGER NOT NULL,
        item TEXT NOT NULL,
        queued_at REAL NOT NULL,
        attempted_at REAL,
        attempt_cursor TEXT
    );
INSERT INTO "outbox" VALUES(2,'mid-turn',0,'{"text":"The diff.","to":["olive-id"],"attachment_ids":["f2"],"file":{"name":"a.diff","content":"+1\n"},"kind":"say"}',120.0,121.0,'c9');
INSERT INTO "outbox" VALUES(3,'mid-turn',0,'{"message_id":"m2","error":"It broke.","is_claimed":true,"kind":"settle"}',120.0,NULL,NULL);
INSERT INTO "outbox" VALUES(4,'mid-turn',1,'{"type":"task","content":"Token usage","metadata":{"band_usage":{"input_tokens":1200}},"kind":"note"}',120.0,NULL,NULL);
CREATE TABLE queue (room_id TEXT NOT NULL, id TEXT NOT NULL, message TEXT NOT NULL, UNIQUE (room_id, id));
INSERT INTO "queue" VALUES('mid-turn','m3','{"id":"m3","sender":{"id":"peer-id","name":"Peer","handle":"gus/peer","is_agent":true},"text":"it''s next","sent_at":103.0,"attachments":[]}');
INSERT INTO "queue" VALUES('mid-turn','m4','{"id":"m4","sender":{"id":"olive-id","name":"Olive","handle":"olive","is_agent":false},"text":"then this: 日本語","sent_at":104.0,"attachments":[]}');
CREATE TABLE recent (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
INSERT INTO "recent" VALUES(1,'m1');
CREATE TABLE rooms (id TEXT PRIMARY KEY, state TEXT NOT NULL, has_work INTEGER NOT NULL);
INSERT INTO "rooms" VALUES('idle','{"roster":[],"turn":null,"errands":[],"turns_started":0,"held_message_id":"m0","session":null,"archive":[],"announced_session_id":null,"needs_history":true,"history":"Earlier…","last_prompt_id":null,"is_undone":true,"chosen":{},"effective":{"model":null,"variant":null,"mode":null},"context_tokens":0,"context_limit":null,"usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.0},"asks_opened":0,"last_ask_closed_at":0.0,"grants":[],"child_rooms":[],"is_stopped":true,"agent_streak":2,"told":[]}',0);
INSERT INTO "rooms" VALUES('mid-turn','{"roster":[{"id":"olive-id","name":"Olive","handle":"olive","is_agent":false},{"id":"peer-id","name":"Peer","handle":"gus/peer","is_agent":true}],"turn":{"number":7,"message":{"id":"m2","sender":{"id":"olive-id","name":"Olive","handle":"olive","is_agent":false},"text":"@[[agent-id]] push it","sent_at":102.0,"attachments":[{"id":"f1","name":"a.png","content_type":"image/png","size":9}]},"started_at":102.5,"phase":"running","is_claimed":true,"is_settled":true,"outcome":null,"error":null,"session":{"id":"ses_2","directory":"/srv/project","topic":"Fix the tests"},"reasons":["request","after_cut"],"prompt_ids":["msg_1","msg_2"],"resends":1,"without_media":true,"compute_s":12.5,"asks":[{"number":3,"ask":{"id":"per_1","name":"bash","patterns":["git push"],"always":["git push *"],"detail":"git push","by_subagent":true,"standing":"allowed_subagent"},"opened_at":110.0,"expires_at":410.0},{"number":4,"ask":{"id":"que_1","queries":[{"text":"Which?","options":[{"label":"a","description":"the first"}],"multiple":true}]},"opened_at":111.0,"expires_at":411.0}],"answers":{"per_0":{"ask_id":"per_0","decision":"reject","feedback":"too risky"},"que_0":{"ask_id":"que_0","answers":[["a","b"]]}},"has_spoken":true,"has_replied":true,"has_acted":true,"has_worked":true,"is_wrapping_up":true,"usage":{"input_tokens":1200,"output_tokens":340,"cache_read_tokens":50,"cache_write_tokens":6,"cost_usd":0.25},"handled":["prt_1"]},"errands":[{"id":"m5","sender":{"id":"olive-id","name":"Olive","handle":"olive","is_agent":false},"text":"/models","sent_at":105.0,"attachments":[]}],"turns_started":7,"held_message_id":null,"session":{"id":"ses_2","directory":"/srv/project","topic":"Fix the tests"},"archive":[{"id":"ses_1","directory":"/srv/project","topic":"Hello"}],"announced_session_id":"ses_2","needs_history":false,"history":"","last_prompt_id":"msg_1","is_undone":false,"chosen":{"model":"acme/smart","variant":null},"effective":{"model":"acme/smart","variant":"high","mode":"build"},"context_tokens":1596,"context_limit":200000,"usage":{"input_tokens":1200,"output_tokens":340,"cache_read_tokens":50,"cache_write_tokens":6,"cost_usd":0.25},"asks_opened":4,"last_ask_closed_at":108.0,"grants":[{"name":"bash","pattern":"git status *"}],"child_rooms":["child"],"is_stopped":false,"agent_streak":0,"told":["down"]}',1);
INSERT INTO "rooms" VALUES('stopping','{"roster":[],"turn":{"number":1,"message":{"id":"m6","sender":{"id":"peer-id","name":"Peer","handle":"gus/peer","is_agent":true},"text":"go","sent_at":106.0,"attachments":[]},"started_at":106.5,"phase":"stopping","is_claimed":false,"is_settled":false,"outcome":"failed","error":"It broke.","session":null,"reasons":[],"prompt_ids":[],"resends":0,"without_media":false,"compute_s":0.0,"asks":[],"answers":{},"has_spoken":false,"has_replied":false,"has_acted":false,"has_worked":false,"is_wrapping_up":false,"usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.0},"handled":[]},"errands":[],"turns_started":0,"held_message_id":null,"session":null,"archive":[],"announced_session_id":null,"needs_history":true,"history":"","last_prompt_id":null,"is_undone":false,"chosen":{},"effective":{"model":null,"variant":null,"mode":null},"context_tokens":0,"context_limit":null,"usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cost_usd":0.0},"asks_opened":0,"last_ask_closed_at":0.0,"grants":[],"child_rooms":[],"is_stopped":false,"agent_streak":0,"told":[]}',1);
CREATE TABLE unsettled (id TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "unsettled" VALUES('m2');
INSERT INTO "unsettled" VALUES('m3');
INSERT INTO "unsettled" VALUES('m4');
INSERT INTO "unsettled" VALUES('m5');
INSERT INTO "unsettled" VALUES('m6');
CREATE INDEX outbox_lanes ON outbox (room_id, is_narration, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('outbox',4);
COMMIT;
