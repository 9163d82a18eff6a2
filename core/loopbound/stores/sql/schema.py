"""The tables. A release that changes them appends a migration and never edits an earlier one.

Amounts are JSON arrays in the order of `Amounts`, and all arithmetic on a balance is done in Python:
a balance can outgrow 64 bits, where SQLite would turn to floats. Times are Unix seconds.
"""

MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE loopbound_schema (version INTEGER NOT NULL)",
        "INSERT INTO loopbound_schema VALUES (0)",
        """CREATE TABLE loopbound_runs (
            id TEXT PRIMARY KEY, root_id TEXT NOT NULL, parent_id TEXT,
            name TEXT NOT NULL, task TEXT, tenant TEXT, limits TEXT NOT NULL,
            started DOUBLE PRECISION NOT NULL, seen DOUBLE PRECISION NOT NULL,
            lease DOUBLE PRECISION NOT NULL, paused DOUBLE PRECISION NOT NULL,
            status TEXT NOT NULL, seconds DOUBLE PRECISION NOT NULL, hard INTEGER NOT NULL,
            bound TEXT, stop TEXT, killed TEXT, grants TEXT NOT NULL, memory TEXT,
            spent TEXT NOT NULL DEFAULT '[0,0,0,0,0,0]', held TEXT NOT NULL DEFAULT '[0,0,0,0,0,0]',
            estimates BIGINT NOT NULL DEFAULT 0
        )""",
        "CREATE INDEX loopbound_runs_by_start ON loopbound_runs (started, id)",
        "CREATE INDEX loopbound_runs_by_root ON loopbound_runs (root_id)",
        # A run's total is in its own row. Here are its parts, and the shared accounts with '' for a run_id.
        """CREATE TABLE loopbound_accounts (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL, key TEXT NOT NULL, period TEXT NOT NULL,
            spent TEXT NOT NULL, held TEXT NOT NULL, estimates BIGINT NOT NULL, usd_limit BIGINT
        ) {clustered}""",
        "CREATE INDEX loopbound_accounts_by_run ON loopbound_accounts (run_id)",
        """CREATE TABLE loopbound_holds (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL, root_id TEXT NOT NULL,
            started DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, label TEXT NOT NULL,
            state TEXT NOT NULL, amounts TEXT NOT NULL, expires DOUBLE PRECISION, claim TEXT NOT NULL
        ) {clustered}""",
        "CREATE INDEX loopbound_holds_by_expiry ON loopbound_holds (expires) WHERE expires IS NOT NULL",
        """CREATE TABLE loopbound_steps (
            id TEXT NOT NULL, run_id TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
            kind TEXT NOT NULL, name TEXT NOT NULL, label TEXT NOT NULL, amounts TEXT NOT NULL,
            seconds DOUBLE PRECISION NOT NULL, estimated INTEGER NOT NULL,
            error TEXT, fingerprint TEXT NOT NULL, arguments TEXT
        )""",
        "CREATE INDEX loopbound_steps_by_run ON loopbound_steps (run_id)",
        "CREATE TABLE loopbound_controls (key TEXT PRIMARY KEY, usd BIGINT, frozen TEXT)",
        # Key and value are JSON strings, which keep any text exactly. A value goes with its run_id.
        """CREATE TABLE loopbound_values (
            id TEXT PRIMARY KEY, key TEXT NOT NULL, value TEXT NOT NULL, run_id TEXT
        )""",
        "CREATE INDEX loopbound_values_by_run ON loopbound_values (run_id)",
    ),
    (
        "ALTER TABLE loopbound_runs ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE loopbound_runs ADD COLUMN waiting TEXT",
        "CREATE INDEX loopbound_runs_running ON loopbound_runs (started, id) WHERE status = 'running'",
        "ALTER TABLE loopbound_steps ADD COLUMN cached BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE loopbound_steps ADD COLUMN waited_for_room DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE loopbound_steps ADD COLUMN waited_for_person DOUBLE PRECISION NOT NULL DEFAULT 0",
        # An estimate keeps the claim of its hold, which names the accounts that correcting it changes.
        "ALTER TABLE loopbound_steps ADD COLUMN state TEXT NOT NULL DEFAULT 'settled'",
        "ALTER TABLE loopbound_steps ADD COLUMN claim TEXT",
        "UPDATE loopbound_steps SET state = 'unconfirmed' WHERE estimated = 1",
        "CREATE INDEX loopbound_steps_estimated ON loopbound_steps (id) WHERE state <> 'settled'",
        "CREATE INDEX loopbound_steps_to_check ON loopbound_steps (started, id) WHERE state = 'unconfirmed'",
        """CREATE TABLE loopbound_spend (
            day INTEGER NOT NULL, id TEXT NOT NULL, tenant TEXT NOT NULL, name TEXT NOT NULL,
            model TEXT NOT NULL, calls NUMERIC NOT NULL, input_tokens NUMERIC NOT NULL,
            cached_tokens NUMERIC NOT NULL, output_tokens NUMERIC NOT NULL, usd NUMERIC NOT NULL,
            estimated_calls NUMERIC NOT NULL, estimated_usd NUMERIC NOT NULL, PRIMARY KEY (day, id)
        ) {clustered}""",
        # A call of over $1,000 gets a row of its own, so that no sum overflows SQLite's integers.
        """INSERT INTO loopbound_spend
        SELECT day, min(id), tenant, budget, model, sum(calls), sum(input), 0, sum(output), sum(usd),
            sum(estimated), sum(usd * estimated)
        FROM (
            SELECT {day} AS day, s.id, coalesce(r.tenant, '') AS tenant, coalesce(top.name, '') AS budget,
                CASE WHEN s.kind = 'tool' THEN 'tool:' || s.name ELSE s.name END AS model, s.kind,
                {amount[0]} + {amount[1]} AS calls, {amount[2]} AS input, {amount[3]} AS output,
                {amount[5]} AS usd, s.estimated
            FROM (
                SELECT id, run_id, started, kind, name, amounts, estimated FROM loopbound_steps
                UNION ALL SELECT id, run_id, started, kind, name, amounts,
                    CASE WHEN state = 'unconfirmed' THEN 1 ELSE 0 END
                FROM loopbound_holds WHERE state NOT IN ('held', 'prepaid')
            ) s
            LEFT JOIN loopbound_runs r ON r.id = s.run_id LEFT JOIN loopbound_runs top ON top.id = r.root_id
        ) calls WHERE kind <> 'tool' OR usd > 0
        GROUP BY day, tenant, budget, model, CASE WHEN usd > 1e15 THEN id END""",
    ),
    (
        "ALTER TABLE loopbound_runs ADD COLUMN diagnosis TEXT",
        # A run from before this has no seed, and so goes on with the fingerprints that it has saved.
        "ALTER TABLE loopbound_runs ADD COLUMN seed TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE loopbound_reserves (key TEXT NOT NULL, run_id TEXT NOT NULL, upto BIGINT NOT NULL)",
        "CREATE INDEX loopbound_reserves_by_key ON loopbound_reserves (key)",
    ),
]
