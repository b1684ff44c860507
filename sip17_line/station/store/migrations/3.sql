-- A class is an id. `attributes` holds the rest of a `Class`, as JSON.
CREATE TABLE classes (id INTEGER PRIMARY KEY, attributes TEXT NOT NULL);

-- `outcome` and `bin` say where each part really went. `fields` holds the rest of its `Record`.
DROP TRIGGER decided;
DROP TRIGGER set_back;
ALTER TABLE decisions RENAME TO old_decisions;
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, part_id TEXT, digest BLOB, model TEXT NOT NULL,
    outcome TEXT NOT NULL, class INTEGER, bin INTEGER, plc TEXT, frame INTEGER,
    fields TEXT NOT NULL);
INSERT INTO decisions
SELECT id, time, part_id, digest, model,
    CASE WHEN said IN ('empty', 'multiple') THEN said
        WHEN decision = 'late' THEN 'late'
        WHEN plc = 'overrun' THEN 'overrun'
        WHEN plc = 'queued' THEN 'waiting'
        WHEN plc NOTNULL AND frame NOTNULL THEN 'several'
        ELSE decision END,
    class_of(label), iif(decision = 'accept' AND plc IS NOT 'overrun', bin, 0), plc, frame, fields
FROM (SELECT *, json_extract(fields, '$.decision') AS said, json_extract(fields, '$.bin') AS bin,
    json_extract(fields, '$.plc') AS plc FROM old_decisions);
DROP TABLE old_decisions;
CREATE INDEX by_time ON decisions (time);
CREATE INDEX by_outcome ON decisions (outcome, time);
CREATE INDEX by_class_id ON decisions (class, time);
CREATE INDEX by_both ON decisions (class, outcome, time);
CREATE INDEX by_model ON decisions (model, time);
CREATE INDEX by_frame ON decisions (frame) WHERE frame IS NOT NULL;
CREATE INDEX by_plc ON decisions (id) WHERE plc = 'queued';
-- Scanners and PLCs pad an id with what nobody can see.
CREATE INDEX by_part ON decisions (trim(part_id, char(9, 10, 13, 32)), digest)
    WHERE part_id IS NOT NULL;
CREATE TRIGGER set_back BEFORE INSERT ON decisions
WHEN new.time < (SELECT time FROM decisions ORDER BY id DESC LIMIT 1) BEGIN
    INSERT INTO runs VALUES (new.id);
END;

-- Every count is a count of those rows, by the minute and in all. Without a class, `class` is 0,
-- and where the bin was not logged, `bin` is -1. `crowded` marks one of a frame's several parts.
-- `minutes` also counts the frames that get no row. `current` is since a person last set it to 0.
ALTER TABLE minutes RENAME TO old_minutes;
CREATE TABLE minutes (
    minute INTEGER, outcome TEXT, class INTEGER, bin INTEGER, crowded INTEGER,
    count INTEGER NOT NULL, PRIMARY KEY (minute, outcome, class, bin, crowded)) WITHOUT ROWID;
CREATE TABLE sums (
    outcome TEXT, class INTEGER, bin INTEGER, crowded INTEGER, count INTEGER NOT NULL,
    current INTEGER NOT NULL, PRIMARY KEY (outcome, class, bin, crowded)) WITHOUT ROWID;
INSERT INTO minutes
SELECT time / 60000, outcome, coalesce(class, 0), coalesce(bin, -1), frame NOTNULL, count(*)
FROM decisions GROUP BY 1, 2, 3, 4, 5;
INSERT INTO sums SELECT outcome, class, bin, crowded, sum(count), sum(count)
FROM minutes GROUP BY 1, 2, 3, 4;
INSERT INTO minutes SELECT minute, outcome, 0, -1, 0, count FROM old_minutes
WHERE outcome = 'refused' OR outcome LIKE 'camera%';
DROP TABLE old_minutes;
INSERT INTO memory SELECT 'counted_since', min(time) FROM decisions GROUP BY 1;
CREATE VIEW counted (time, outcome, class, bin, frame, count) AS SELECT 0, '', 0, 0, 0, 0;
CREATE TRIGGER count INSTEAD OF INSERT ON counted BEGIN
    INSERT INTO minutes VALUES (new.time / 60000, new.outcome, coalesce(new.class, 0),
        coalesce(new.bin, -1), new.frame NOTNULL, new.count)
    ON CONFLICT (minute, outcome, class, bin, crowded) DO UPDATE SET count = count + new.count;
    INSERT INTO sums VALUES (new.outcome, coalesce(new.class, 0), coalesce(new.bin, -1),
        new.frame NOTNULL, new.count, new.count)
    ON CONFLICT (outcome, class, bin, crowded)
    DO UPDATE SET count = count + new.count, current = current + new.count;
END;
CREATE TRIGGER decided AFTER INSERT ON decisions BEGIN
    INSERT INTO counted VALUES (new.time, new.outcome, new.class, new.bin, new.frame, 1);
    UPDATE frames SET count = count + 1 WHERE new.frame IS NULL;
END;
CREATE TRIGGER routed AFTER UPDATE OF outcome, bin ON decisions BEGIN
    INSERT INTO counted VALUES (old.time, old.outcome, old.class, old.bin, old.frame, -1),
        (new.time, new.outcome, new.class, new.bin, new.frame, 1);
END;

-- All that people have named. A label has its decision's id, and a taught picture its time.
CREATE TABLE examples (
    id INTEGER PRIMARY KEY, image INTEGER NOT NULL, box TEXT, class INTEGER,
    answer TEXT NOT NULL, origin TEXT NOT NULL, time INTEGER NOT NULL, key TEXT NOT NULL);
CREATE INDEX by_example_class ON examples (class);
CREATE INDEX by_example_image ON examples (image);
CREATE INDEX by_origin ON examples (origin);
INSERT INTO examples
SELECT id, coalesce(frame, id),
    iif(frame OR json_extract(fields, '$.source') = 'camera', json_extract(fields, '$.box'), NULL),
    class_of(l.label), answer, iif(audit, 'audited', 'reviewed'), d.time, key
FROM labels l JOIN decisions d USING (id);
DROP TABLE labels;
INSERT INTO totals VALUES (4, 0, 0);
CREATE TRIGGER untaught AFTER DELETE ON examples BEGIN
    DELETE FROM images WHERE id = old.image AND kind = 4
        AND NOT EXISTS (SELECT 1 FROM examples WHERE image = old.image);
END;
CREATE TABLE meshes (class INTEGER PRIMARY KEY, ending TEXT NOT NULL, data BLOB NOT NULL);

-- `parent` was live when a version came. `classes` gives the class of each of its labels. After a
-- new normal, `normal` holds the parts that were confirmed, and `baseline` their looks.
ALTER TABLE models ADD parent INTEGER;
ALTER TABLE models ADD threshold REAL;
ALTER TABLE models ADD classes TEXT NOT NULL DEFAULT '{}';
ALTER TABLE models ADD normal TEXT NOT NULL DEFAULT '{}';
ALTER TABLE models ADD baseline TEXT NOT NULL DEFAULT '{}';
UPDATE models SET parent = (
    SELECT m.number FROM switches s JOIN models m ON m.id = s.model
    WHERE s.time <= models.time AND m.number < models.number ORDER BY s.rowid DESC LIMIT 1);

UPDATE alarms SET source = 'store' WHERE source IN ('images', 'recording');
